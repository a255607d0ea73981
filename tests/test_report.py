from html.parser import HTMLParser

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
