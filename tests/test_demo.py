def test_the_demo_compares_the_methods_in_a_plot(run, tmp_path):
    out, _ = run("demo", "--family", "glmnet", "--held-out", "2")
    assert "cold GP" in out and "random search" in out and "lambda" in out
    assert (tmp_path / "metakel_demo.png").read_bytes().startswith(b"\x89PNG")
