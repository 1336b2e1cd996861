"""The tracking accuracy of `hallservo demo`."""


def test_the_demo_tracks_the_sine_and_plots_it(cli, tmp_path):
    metrics = cli("demo", "--json", "--plot", "sine.png").json
    assert metrics["rate_hz"] >= 1000
    assert metrics["tracking_mean_um"] <= 1
    assert metrics["tracking_peak_um"] <= 5
    assert metrics["position_rmse_um"] <= 1.2
    assert (tmp_path / "sine.png").read_bytes().startswith(b"\x89PNG")


def test_the_papers_method_gives_about_the_papers_error(cli):
    metrics = cli("demo", "--paper", "--json").json
    assert metrics["rate_hz"] == 200
    assert 65 < metrics["tracking_mean_um"] < 85
