import json
import shlex

import pytest

from mltop.engines.extras import install_command

GIT = {"vcs_info": {"vcs": "git"}}


@pytest.mark.parametrize(
    ("origin", "target"),
    [
        ({"url": "file:///my%20code/mltop"}, "/my code/mltop[torch]"),
        ({"url": "file:///code/mltop", **GIT}, "mltop[torch] @ git+file://localhost/code/mltop"),
        ({"url": "https://example.org/mltop", **GIT}, "mltop[torch] @ git+https://example.org/mltop"),
    ],
)
def test_the_install_command_names_where_mltop_came_from(tmp_path, monkeypatch, origin, target):
    (tmp_path / "mltop-0.1.0.dist-info").mkdir()
    (tmp_path / "mltop-0.1.0.dist-info/direct_url.json").write_text(json.dumps(origin))
    monkeypatch.syspath_prepend(tmp_path)
    assert shlex.split(install_command("torch"))[-1] == target
