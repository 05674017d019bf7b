"""The examples of chains, on a loopback Bedrock."""

import base64
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from loopback import Raw, scores
from wire import Reply

WIDGET = Path(__file__).parents[1] / "examples" / "country_widget.py"


def widget(server, folder, picture):
    def answer(request):
        if request.path.endswith("/invoke"):
            return Raw(picture)
        return scores(request) if request.checks else request.user

    server.answer = answer
    return subprocess.run([sys.executable, WIDGET, "--bedrock"], capture_output=True, text=True, cwd=folder)


def test_the_page_has_a_title_and_fits_a_phone(server, tmp_path):
    picture = base64.b64encode(b"\x89PNG\r\n\x1a\n").decode()
    assert widget(server, tmp_path, {"images": [picture], "finish_reasons": [None]}).returncode == 0
    page = (tmp_path / "widget.html").read_text()
    assert "<title>France today</title>" in page and 'name="viewport"' in page and "width: 100%" in page


def test_a_refusal_of_the_image_model_is_one_line(server, tmp_path):
    done = widget(server, tmp_path, {"finish_reasons": ["Filter reason: prompt"]})
    assert (done.returncode, done.stderr) == (
        1,
        "No widget: the image model refused: Filter reason: prompt\n",
    )


def no_brazil(request):
    output = request.user.rpartition("<output-1>")[2]
    return scores(request, 5 if "Brazil" in output else 95, "Nothing supports it.")


def test_the_langgraph_twin_redoes_the_planted_node_alone(server, tmp_path):
    server.answer = lambda request: no_brazil(request) if request.checks else request.user
    command = [
        sys.executable,
        WIDGET.with_stem("country_widget_langgraph"),
        "--bedrock",
        "--plant",
        "headlines",
    ]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0 and "night train" in done.stdout and "Brazil" not in done.stdout
    assert (done.stdout.count("writing the headlines"), done.stdout.count("writing the weather")) == (2, 1)


def test_blame_finds_the_agent_at_fault_in_a_strands_graph(server, capsys):
    pytest.importorskip("strands")
    replies = [Reply("Brazil opened a night train line."), Reply("<p>Brazil opened a night train line.</p>")]
    server.answer = lambda request: no_brazil(request) if request.checks else replies.pop(0)(request)
    runpy.run_path(str(WIDGET.with_stem("strands_graph")))
    assert capsys.readouterr().out.startswith("The fault began in summary: ")
