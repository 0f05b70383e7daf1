"""A fingerprint covers all the project's code that its implementation can run."""

import re

import pytest
from installing import CHECKOUT, make_repository, run_build
from torch_paths import TORCH_DIR


def test_an_edit_stales_the_families_that_run_it_and_no_other(tmp_path):
    source, build = tmp_path / "source", tmp_path / "build"
    make_repository(source)
    options = "-G", "Ninja", "-DSIMMER_BUILD_TESTS=OFF", f"-DSIMMER_TORCH_DIR={TORCH_DIR}"

    def hashes():
        run_build("cmake", "-S", source, "-B", build, *options)
        table = (build / "kernels/hashes/source_hashes.inc").read_text()
        return dict(re.findall(r'"kernels/(.*)", "(.*)"', table))

    def staled_by(*names):
        nonlocal before
        for name in names:
            with (source / name).open("a") as file:
                file.write("// edited\n")
        earlier, before = before, hashes()
        return {family for family, _ in before.items() - earlier.items()}

    before = hashes()
    staled = staled_by("references/support/loop.cpp", "references/ops/cross_entropy.cpp")
    assert staled >= {"pointwise", "cross_entropy/cuda", "cross_entropy/cpu"}
    assert before.keys() - staled >= {"matmul/cuda", "matmul/cpu", "attention", "softmax"}
    staled = staled_by("kernels/cuda/rows/row.cuh", "kernels/attention/cuda/platform.cpp")
    assert staled >= {"softmax", "sum", "cross_entropy/cuda", "attention"}
    assert before.keys() - staled >= {"rope", "cross_entropy/cpu"}
    # Code that is reached only through a virtual method.
    for name in "elementwise", "rearrangement":
        assert "pointwise" in staled_by(f"references/ops/{name}.cpp")
    # Another folder's kernel, which is embedded by its name.
    staled = staled_by("kernels/layer_norm/cuda/column_sums.cu")
    assert staled == {"layer_norm/cuda", "add_rms_norm"}


def exported_names(archive):
    """As their definitions spell them: with their innermost class, and without namespaces."""
    symbols = run_build("nm", "--extern-only", "--demangle", archive)
    return set(
        re.findall(r" [TDRB] simmer::(?:[a-z_]+::)*(?:\w+::)*?(\w+(?:::~?\w+)?)[(\[=\n]", symbols)
    )


def defined_names(source):
    public = re.sub(r"(?ms)^namespace \{$.*?^\}  // namespace$", "", source.read_text())
    return set(re.findall(r"(?m)^(?=[\w\[])[^({=\n]*?(\w+(?:::~?\w+)?) ?[({=]", public))


def declares(header, name):
    owner, _, member = name.partition("::")
    pattern = rf"(class|struct) {owner}\b[^;]*{{" if member else rf"\b{name}\b"
    return header.exists() and re.search(pattern, header.read_text())


def test_the_linker_finds_no_code_that_a_fingerprint_lacks(build):
    """Fingerprints follow includes, and would miss a source that is not named like its header."""
    for layer in "references", "kernels":
        archive = build / layer / f"libsimmer_{layer}.a"
        if not archive.exists():
            pytest.skip("needs the whole build tree, not only bin/ and lib/")
        names, found = exported_names(archive), set()
        assert names
        for source in (CHECKOUT / layer).rglob("*.cpp"):
            folders = [source.parent]
            if source.parent.name in ("cuda", "no_cuda"):
                folders += [source.parent.parent, source.parent.with_name("cuda")]
            headers = [folder / f"{source.stem}.h" for folder in folders]
            for name in names & defined_names(source):
                assert any(declares(header, name) for header in headers), f"{name} in {source}"
                found.add(name)
        assert found == names
