import os

import tidu
from tidu._backends.cpu.llvm.target import host_target
from tidu._commands import main


def test_info_shows_the_machine_the_cache_and_the_coverage(capsys, monkeypatch, tmp_path):
    cache = tmp_path / "[red]cache"
    (cache / "machine-code").mkdir(parents=True)
    (cache / "machine-code" / "a").write_bytes(bytes(2048))
    os.link(cache / "machine-code" / "a", cache / "machine-code" / "b")
    for name, value in {"TIDU_CACHE_DIR": cache, "TIDU_NUM_THREADS": 7, "COLUMNS": 400}.items():
        monkeypatch.setenv(name, str(value))
    assert main(["info"]) == 0
    text = capsys.readouterr().out
    assert all(piece in text for piece in (host_target().cpu, "7, from TIDU_NUM_THREADS", str(cache), "2.0 KiB"))
    rows = [" ".join(line.split()) for line in text.splitlines()]
    assert any(row.startswith("cuda") and "untested on hardware" in row for row in rows)
    for formula in tidu.Formula:
        row = next(row for row in rows if row.startswith(f"{formula.value} exact"))
        assert row.split().count("-") == sum(not backend.coverage(formula).serves for backend in tidu.Backend)


def test_info_reports_a_bad_thread_count_without_a_traceback(capsys, monkeypatch):
    monkeypatch.setenv("TIDU_NUM_THREADS", "many")
    assert main(["info"]) == 1
    assert "TIDU_NUM_THREADS must be a positive integer" in capsys.readouterr().err
