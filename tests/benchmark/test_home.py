from lcabench.benchmark.home import home


def test_a_new_home_is_private_and_a_stray_line_end_is_not_part_of_its_name(tmp_path, monkeypatch):
    monkeypatch.setenv("LCABENCH_HOME", f"{tmp_path / 'home'}\r")
    assert home() == tmp_path / "home"
    assert home().stat().st_mode & 0o777 == 0o700
