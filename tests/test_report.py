import re
from html.parser import HTMLParser

import pytest

from botorch_metakel import Space, Tasks, backtest, lessons, meta_learn
from botorch_metakel.report import write_report
from tests.families import mixed_table

HOSTILE = "<script>alert(1)</script> $\\oops{$"


def test_the_report_opens_with_the_verdict_and_keeps_names_as_text(run, tmp_path):
    table = (
        mixed_table(4).replace({"t1": HOSTILE, "rbf": HOSTILE}).rename(columns={"C": HOSTILE + "C"})
    )
    table.to_csv("runs.csv", index=False)
    out, _ = run(
        "backtest", "runs.csv", "--maximize", "y", "--budget", "3", "--report", "report.html"
    )
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), texts.append
    parser.feed((tmp_path / "report.html").read_text().split("</head>")[1])
    assert out.startswith("".join(texts).strip().splitlines()[0])
    assert HOSTILE in texts and not {"script", "link"} & {tag for tag, _ in tags}
    assert [dict(attributes)["src"][:14] for tag, attributes in tags if tag == "img"] == [
        "data:image/png"
    ] * 3


def test_a_wide_space_shows_only_what_matters_until_the_rest_is_opened(tmp_path):
    space = Space.from_bounds([[0] * 40, [1] * 40])
    points = [space.sample(40, seed) for seed in range(5)]
    tasks = Tasks([(X, 2 * X[:, 7] - (X[:, 31] - 0.4).abs()) for X in points], space=space)
    prior = meta_learn(tasks)
    found = lessons(prior, tasks)
    write_report(found, tmp_path / "lessons.html")
    write_report(backtest(tasks, budget=2, max_tasks=1), tmp_path / "backtest.html")
    pages = [path.read_text(encoding="utf-8") for path in tmp_path.glob("*.html")]
    for page in pages:
        shown = re.sub(r"<img.*?>|<details.*?</details>", "", page, flags=re.DOTALL)
        assert set(re.findall(r"\bx\d+\b", shown)) == {"x7", "x31"}
        assert "x39" in page
    assert "x39" not in str(found) + str(prior)


@pytest.mark.parametrize(("level", "slope"), [(20_000, 3_000), (0.999, 0.0004)])
def test_an_effect_is_written_with_the_digits_that_show_it(level, slope, tmp_path):
    space = Space.from_bounds([[0], [1]])
    points = [space.sample(12, seed) for seed in range(4)]
    pairs = [(X, level + slope * (1 + s / 10) * X) for s, X in enumerate(points)]
    tasks = Tasks(pairs, space=space)
    write_report(lessons(meta_learn(tasks), tasks), tmp_path / "lessons.html")
    page = (tmp_path / "lessons.html").read_text(encoding="utf-8")
    worst, best = re.search(r"From ([\d.]+) ± \S+ at \S+ to ([\d.]+) ±", page).groups()
    assert float(best) - float(worst) == pytest.approx(1.15 * slope, rel=0.2)
