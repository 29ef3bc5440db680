from oarlock.disk.archive import Archive


def test_each_run_has_a_folder_above_the_others(tmp_path, caplog):
    (tmp_path / "earlier-7").mkdir()
    (tmp_path / "earlier-notes").mkdir()
    path = tmp_path / "curve"
    for text in ("first", "second"):
        path.write_text(text)
        Archive().take([path, tmp_path / "absent"])
    assert [(tmp_path / f"earlier-{n}/curve").read_text() for n in (8, 9)] == ["first", "second"]
    assert caplog.messages[-1] == f"moved the earlier curve to {tmp_path / 'earlier-9'}"
    assert not path.exists()


def test_a_name_that_comes_twice_is_kept_twice(tmp_path):
    archive, path, moved = Archive(), tmp_path / "curve", []
    for text in ("first", "second"):
        path.write_text(text)
        moved.append(archive.take([path])[path])
    assert [x.read_text() for x in moved] == ["first", "second"]


def test_a_link_still_leads_to_its_file(tmp_path):
    (tmp_path / "file").write_text("kept")
    (link := tmp_path / "link").symlink_to("file")
    assert Archive().take([link])[link].read_text() == "kept"
    assert not link.is_symlink()


def test_nothing_to_move_makes_no_folder(tmp_path):
    assert Archive().take([tmp_path / "absent"]) == {}
    assert not list(tmp_path.iterdir())
