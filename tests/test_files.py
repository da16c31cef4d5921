import errno
import os
import stat

import pytest
from caps import files_capped_at

from langevin_ppl import InputError
from langevin_ppl.files import replacing, require_writable


def test_a_failed_write_leaves_the_old_file_and_no_scratch(tmp_path):
    path = tmp_path / "result.txt"
    path.write_text("old")
    with pytest.raises(ZeroDivisionError), replacing(path) as scratch:
        scratch.write_text("half")
        raise ZeroDivisionError
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("result.txt", "old")]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="not a regular file"), replacing(tmp_path / "pipe"):
        pass


def replace_with(path, text):
    with replacing(path) as scratch:
        scratch.write_text(text)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664, 0o755])
def test_a_replaced_file_keeps_its_mode_and_is_private_on_the_way(tmp_path, mode):
    path = tmp_path / "fit.nc"
    path.write_text("old")
    path.chmod(mode)
    os.utime(path, (0, 0))
    with replacing(path) as scratch:
        assert not scratch.stat().st_mode & 0o077
        scratch.write_text("new")
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", mode)
    assert path.stat().st_mtime > 0


def test_a_new_file_has_the_usual_mode(tmp_path):
    (tmp_path / "usual").touch()
    replace_with(tmp_path / "new", "text")
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "usual").stat().st_mode


@pytest.mark.skipif(getattr(os, "geteuid", lambda: 1)() != 0, reason="needs to give a file away")
def test_a_replaced_file_keeps_its_owner(tmp_path):
    (path := tmp_path / "fit.nc").touch()
    os.chown(path, 1234, 5678)
    replace_with(path, "new")
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


@pytest.mark.parametrize("mode", [0o400, 0o444])
def test_a_read_only_file_is_refused(tmp_path, mode):
    path = tmp_path / "fit.nc"
    path.write_text("old")
    path.chmod(mode)
    with pytest.raises(InputError, match=r"fit\.nc.*read-only"):
        replace_with(path, "new")
    assert path.read_text() == "old"


def test_a_link_is_followed(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    replace_with(tmp_path / "link", "new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_text() == "new"
    assert stat.S_IMODE((tmp_path / "real").stat().st_mode) == 0o600


@pytest.mark.parametrize("name", ["loop", "dangling", "n" * 300, "loop/inside"])
def test_an_impossible_path_is_named(tmp_path, name):
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "dangling").symlink_to("no/such/folder")
    with pytest.raises(InputError, match=f"Cannot write .*{name}"):
        require_writable(tmp_path / name)


def test_the_systems_refusal_names_the_file_and_is_still_an_os_error(tmp_path):
    path = tmp_path / "result.txt"
    path.write_text("old")
    with files_capped_at(10), pytest.raises(OSError, match=r"result\.txt.*unchanged") as caught:
        replace_with(path, "more than ten bytes")
    assert isinstance(caught.value, InputError)
    assert caught.value.errno == errno.EFBIG
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("result.txt", "old")]
