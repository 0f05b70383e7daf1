"""A fingerprint covers all the project's code that its implementation can run."""

from collections import defaultdict

import pytest
from installing import CHECKOUT, make_repository, run_build
from torch_paths import TORCH_DIR


def test_an_edit_stales_the_families_that_run_it_and_no_other(tmp_path):
    source, build = tmp_path / "source", tmp_path / "build"
    make_repository(source)
    options = "-G", "Ninja", "-DSIMMER_BUILD_TESTS=OFF", f"-DSIMMER_TORCH_DIR={TORCH_DIR}"

    def hashes():
        run_build("cmake", "-S", source, "-B", build, *options)
        files = build.glob("kernels/hashes/kernels/*/source_hash.inc")
        return {file.parent.name: file.read_text() for file in files}

    before = hashes()
    for name in "references/support/loop.cpp", "references/ops/cross_entropy.cpp":
        with (source / name).open("a") as file:
            file.write("// edited\n")
    staled = {family for family, _ in hashes().items() - before.items()}
    assert staled >= {"pointwise", "rows", "cpu_cross_entropy"}
    assert not staled & {"matmul", "cpu_matmul", "attention"}


def test_the_linker_finds_no_code_that_a_fingerprint_lacks(build):
    """Fingerprints follow includes, and would miss a source that is not named like its header."""
    objects = {
        f"{layer}/{file.relative_to(folder).with_suffix('')}": file
        for layer in ("references", "kernels")
        for folder in build.glob(f"{layer}/CMakeFiles/simmer_{layer}.dir")
        for file in folder.rglob("*.cpp.o")
    }
    # The object of a source that has moved stays in the build.
    objects = {source: file for source, file in objects.items() if (CHECKOUT / source).exists()}
    if not objects:
        pytest.skip("needs the whole build tree, not only bin/ and lib/")
    definer, used = {}, defaultdict(set)
    for source, file in objects.items():
        for line in run_build("nm", "--extern-only", "--portability", file).splitlines():
            symbol, kind = line.split()[:2]
            if kind == "U":
                used[source].add(symbol)
            elif kind in "TDRB":
                definer[symbol] = source

    lists = sorted(build.glob("kernels/hashes/kernels/*/sources.txt"))
    assert lists
    for file in lists:
        covered = set(file.read_text().split())
        needed = {definer[name] for source in covered for name in used[source] & definer.keys()}
        assert needed <= covered, file.parent.name
