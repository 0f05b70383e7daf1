"""The docs' figures are those of the committed runs."""

import json

from bench.options import REPOSITORY
from bench.pages import Card, generate


def test_the_pages_are_current():
    for path, content in generate(REPOSITORY).items():
        assert path.read_text(encoding="utf-8") == content, "run: python -m bench.pages"


def test_a_failed_or_missing_run_gives_no_figure(tmp_path):
    def run(job, variant, ratio, error=None):
        figures = {"ms": 100 / ratio, "ratio": ratio}
        return {"job": job, "variant": variant, "error": error, "figures": figures, "peak_bytes": 1}

    runs = [run(job, "stock", 1) for job in ("gpt2", "bert", "vit")]
    runs += [run("gpt2", "warm", 2), run("bert", "warm", 1.25), run("vit", "warm", 9, "it died")]
    runs.append(run("vit", "compile+simmer", 1))
    part = {"command": "bench", "date": "2026-01-02", "machine": {"device": "GPU"}, "runs": runs}
    (tmp_path / "gpu.json").write_text(json.dumps([part]))

    card = Card(tmp_path / "gpu.json")
    assert card.headline() == ["GPU", "1.25× to 2.00× (2 of the jobs)", "no result", "no result"]
    assert "| gpt2 | 100.0 | 50.0 (2.00×) | not run |" in card.section()
    assert "| vit | 100.0 | failed | 100.0 (1.00×) |" in card.section()
