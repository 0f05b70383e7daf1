# Takes the place of the project when a wheel is made of an installation that exists already.

cmake_minimum_required(VERSION 3.25)
project(simmer_prebuilt LANGUAGES NONE)
install(DIRECTORY "$ENV{SIMMER_PREBUILT}/" DESTINATION . USE_SOURCE_PERMISSIONS)
