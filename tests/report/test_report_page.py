"""`simmer report`, read in a real browser."""

import json
import shutil
from importlib import import_module
from importlib.util import find_spec

import pytest
from made_up import A100, fill_cache, finding, record

DASH = "\N{EN DASH}"
BROWSERS = "chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"


def work(flops, size, floor_us, rate):
    return {"flops": flops, "bytes": size, "floor_us": floor_us, "calls_per_second": rate}


WRONG = finding("cublaslt", 5, "rejected", configuration="algo=66", reason="RMS error 3 > 2")
RECORDS = [
    record("mm", "bf16[64,32] bf16[32,255]", 100, "padded", 40, [WRONG], **work(4e9, 1e6, 10, 10)),
    record("mm", "f32[128,32] f32[32,16]", 50, **work(8e9, 1e6, 40, 2)),
    record("sum", "bf16[8,4,100]", 30, "rows", 20, **work(3e3, 2e7, 10, 100), gpu=A100),
]


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, BROWSERS)), None)
    if program is None or find_spec("playwright") is None:
        pytest.skip("needs Chromium and playwright, which `tools/dev test` installs")
    with import_module("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def open_report(browser, shell, simmer):
    """Afterwards, no script may have failed and nothing but the file been asked for."""
    context = browser.new_context(offline=True)
    context.set_default_timeout(300_000)
    page = context.new_page()
    path = shell.folder / "report.html"
    events = []
    page.on("pageerror", lambda error: events.append(error))
    page.on("console", lambda message: events.append(message.text))
    page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: events.append(request.url))

    def open_with(records):
        fill_cache(shell, records)
        assert shell.run(simmer, "report", "-o", path).stderr == ""
        page.goto(path.as_uri())
        return page

    yield open_with
    context.close()
    assert events == [path.as_uri()]


def rows(page, table):
    script = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    return page.locator(f"#{table} tbody tr").evaluate_all(script)


def headline(page):
    script = "figures => figures.map(figure => figure.firstChild.textContent)"
    return page.locator("#headline dd").evaluate_all(script)


def series(page, chart):
    script = """id => Chart.getChart(id).data.datasets.filter(set => !set.isDots)
        .map(set => [set.label, set.data.map(({x, y}) => [x, y])])"""
    return dict(page.evaluate(script, chart))


def test_it_opens_with_time_won_and_left_per_op(open_report):
    page = open_report(RECORDS)
    assert headline(page) == [DASH, "39.0%", "32.2%", "3", "1"]
    assert rows(page, "ops") == [
        ["sum", "", "1 ms", "1 ms", "1.50×", "1", DASH],
        ["mm", "", "600 µs", "320 µs", "2.20×", "2", "1"],
    ]
    page.select_option("#weight", "once")
    assert rows(page, "ops")[0] == ["mm", "", "60 µs", "40 µs", "1.67×", "2", "1"]


def test_it_leads_with_what_each_job_has_measured(open_report, shell):
    jobs = [
        ("python old.py", 2.7, "measured 2.70x"),
        ("python </script>.py", 1.234, "measured 1.23x"),
        ("python varlen.py", 0, "the gain was not measured"),
    ]
    (shell.cache / "summaries").mkdir(parents=True)
    for age, (program, speedup, line) in enumerate(jobs):
        saved = dict.fromkeys(("process", "parent", "started", "written"), age)
        saved |= {"program": program, "host": "node", "has_ended": True, "text": f"{line}\nmore"}
        saved |= {"speedup": speedup, "uncertainty": 0.02}
        (shell.cache / f"summaries/{age}.summary").write_text(json.dumps(saved))
    page = open_report(RECORDS)
    assert headline(page)[0] == "1.23×"
    assert [[job, *rest] for job, _, *rest in rows(page, "jobs")] == [
        ["python varlen.py on node", DASH, "the gain was not measured"],
        ["python </script>.py on node", "1.23× ± 0.02", "measured 1.23x"],
        ["python old.py on node", "2.70× ± 0.02", "measured 2.70x"],
    ]


def test_an_op_shows_its_shapes_its_speeds_and_its_rejections(open_report):
    page = open_report(RECORDS)
    assert series(page, "speed") == {
        "rows": [[2e7, 1e12]],
        "stock": [[2e7, pytest.approx(2e13 / 30)]],
        "ceiling": [[2e7, 2e12]] * 2,
    }
    assert rows(page, "rejections") == []

    page.get_by_role("button", name="mm").click()
    assert page.text_content("#focus") == "mm"
    grid = series(page, "grid")
    assert {winner: cell[0] for winner, (cell,) in grid.items()} == {"padded": "255", "stock": "16"}
    assert series(page, "speed") == {
        "padded": [[4e9, 1e14]],
        "stock": [[4e9, 4e13], [8e9, 1.6e14]],
        "ceiling": [[4e9, 4e14], [8e9, 4e14]],
    }
    assert rows(page, "rejections") == [["cublaslt:algo=66", RECORDS[0]["case"], WRONG["reason"]]]
    page.select_option("#axes", label="M by K")
    assert {cell[0] for (cell,) in series(page, "grid").values()} == {"32"}


def test_filters_combine(open_report):
    page = open_report(RECORDS)

    def cases_after(**filters):
        for name, label in filters.items():
            page.select_option(f"#{name}", label=label)
        return {row[0]: row[5] for row in rows(page, "ops")}

    assert cases_after(gpu="NVIDIA A100") == {"sum": "1"}
    assert cases_after(gpu="all", dtype="bf16") == {"sum": "1", "mm": "1"}
    assert cases_after(op="mm") == {"mm": "1"}
    assert [row[0] for row in rows(page, "cases")] == [RECORDS[0]["case"]]
    cases_after(gpu="NVIDIA A100")
    assert page.is_hidden("#results")
    assert "matches" in page.inner_text("#empty")


def test_names_stay_text(open_report):
    names = [
        "</script><script>alert(1)</script>",
        '"><img src=x onerror=alert(2)>',
        "<!--<script>",
        "${alert(3)}\u2028\\",
        "__proto__",
        "all",
    ]
    records = []
    for name in names:
        wrong = finding(f"{name}!", 1, "rejected", reason=name)
        fields = work(1, 1, 1, 1) | {"gpu": A100 | {"name": name}}
        records.append(record(name, name, 9, name, 3, [wrong], **fields))
    page = open_report(records)
    for index, name in enumerate(sorted(names), start=1):
        page.select_option("#gpu", index=index)
        assert page.text_content("#gpu option:checked") == name
        assert page.text_content("#focus") == name
        assert rows(page, "cases")[0][:2] == [name, name]
        assert rows(page, "rejections") == [[f"{name}!", name, name]]
        assert page.locator("img, script").count() == 3


def test_records_that_lack_figures_show_no_nonsense(open_report):
    untimed = record("mm", "f32[]", 1) | {
        "findings": [{"implementation": "stock", "verdict": "passed"}]
    }
    page = open_report([untimed, record("sum", "f32[0,3]", 4, "rows", 2)])
    assert page.input_value("#weight") == "once"
    for op in "mm", "sum":
        page.select_option("#op", label=op)
        text = page.inner_text("main")
        assert "do not say how much work" in text
        assert not any(word in text for word in ("NaN", "Infinity", "∞", "undefined"))


def test_an_empty_cache_says_how_to_fill_it(open_report):
    assert "simmer run" in open_report([]).inner_text("#empty")


def test_a_hundred_thousand_records_are_all_counted_but_not_all_drawn(open_report):
    def product(index):
        m, n = 1 + index // 250, 1 + index % 250
        losers = [WRONG] if index % 10 == 0 else []
        case = f"bf16[{m},64] bf16[64,{n}]"
        return record("mm", case, 8, "padded", 4, losers, **work(128 * m * n, m + n, 1, 1))

    page = open_report(map(product, range(100_000)))
    assert headline(page) == [DASH, "50.0%", "37.5%", "100,000", "10,000"]
    assert page.locator("body *").count() < 1000
    points = "id => Chart.getChart(id).data.datasets.flatMap(set => set.data).length"
    assert 0 < page.evaluate(points, "grid") + page.evaluate(points, "speed") < 5000


def test_a_file_that_cannot_be_written_is_an_error(shell, simmer):
    result = shell.run(simmer, "report", "-o", "absent/report.html", status=1)
    assert "cannot write absent/report.html: No such file" in result.stderr
