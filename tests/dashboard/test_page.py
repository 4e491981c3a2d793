"""Drives the page in headless Chromium."""

import io
import os
import re
import shutil
import signal

import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from joyride.storage.run_folder import RunFolder
from tests.dashboard.serving import Dashboard, append, go_on, saved
from tests.making import status_of
from tests.processes import TIMEOUT_SECONDS, free_port, wait_until

HOSTILE = "<img src=x onerror=alert(1)> <b>$x$ &amp;"
LARGE_PLOT = "curve-chart:has(h2) plot-area"


@pytest.fixture(scope="module")
def browser():
    found = list(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])))
    assert found, "these tests need Chromium on the PATH; `make tools` installs it"
    expect.set_options(timeout=1000 * TIMEOUT_SECONDS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=found[0], args=["--disable-gpu", "--disable-quic"])
        yield browser
        browser.close()


@pytest.fixture
def page(browser, launcher):  # after the launcher, so that it closes before its server does
    """Fails a test in which the page logs an error, opens an alert, or asks any server but its own."""
    page = browser.new_page(viewport={"width": 1400, "height": 700}, color_scheme="light")
    page.set_default_timeout(1000 * TIMEOUT_SECONDS)
    page.errors = []
    addresses = []
    page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
    page.on("pageerror", lambda error: page.errors.append(error.stack))
    page.on("dialog", lambda dialog: page.errors.append(dialog.message) or dialog.dismiss())
    page.on("request", lambda request: addresses.append(request.url))
    yield page
    page.close()
    assert page.errors == []
    assert len({re.match(r"(?:blob:)?(\w+:/*[^/]*)", address)[1] for address in addresses}) == 1


def row(page, name):
    return page.locator("table.runs tbody tr", has_text=name)


def plotted(page, expression):
    """Waits until an expression of the large chart's `data` and `layout` is truthy, and returns it."""
    script = f"({{data, layout}}) => data?.length && {expression}"
    return wait_until(lambda: page.locator(LARGE_PLOT).first.evaluate(script), expression, pause=0.2)


def stop(page, kind):
    page.get_by_role("button", name=f"Stop {kind}").click()
    page.get_by_role("button", name="Save and stop").click()
    expect(page.get_by_role("dialog")).to_be_hidden()  # until then it takes the keys


def test_a_real_sweep_is_watched_stopped_and_killed(page, launcher, tmp_path):
    dashboard = Dashboard(launcher)
    page.goto(dashboard.address)
    expect(page.get_by_role("heading", name="No runs yet")).to_be_visible()
    assert "token" not in page.url

    sweep = launcher.start(
        *("sweep", "tests.toys:SlowPole", "--preset", "dqn", "--out", "runs/sweep", "--seeds", "1"),
        *("--grid", "algo.steps_per_update=64,65536", "--steps", "5M", "--jobs", "2", "--actors", "0"),
        *("--set", "log.every_steps=128", "--set", "eval.every_steps=0"),
    )
    sound, sick = (row(page, f"update={steps}.0-seed1") for steps in (64, 65536))
    expect(sound).to_contain_text(re.compile("Running.*Healthy.*algo.steps_per_update 64"))
    expect(sick).to_contain_text(re.compile("Running.*Too few updates"))
    sound_folder, sick_folder = (tmp_path / "runs/sweep" / each.locator("a").inner_text() for each in (sound, sick))

    page.get_by_role("navigation").get_by_text("Curves").click()
    plotted(page, "data.length == 2")
    reached = plotted(page, "data[0].x.at(-1)")
    plotted(page, f"data[0].x.at(-1) > {reached}")
    expect(page.locator(".legend")).to_contain_text(re.compile(r"At [\d.k]+ steps.*Too few updates"))

    page.get_by_role("link", name="dqn algo.steps_per_update=65536").click()
    expect(page.get_by_role("region", name="Too few updates")).to_contain_text("Try ")
    expect(page.get_by_role("region", name="Where the time goes")).to_contain_text("Simulator")
    pid = status_of(sick_folder)["processes"][0]["pid"]
    expect(page.get_by_role("region", name="Processes")).to_contain_text(re.compile(f"Learner.*{pid}"))

    page.get_by_role("button", name="Stop run").click()
    page.keyboard.press("Enter")  # on Cancel
    expect(page.get_by_role("dialog")).to_be_hidden()
    assert not (sick_folder / "stop-request").exists()
    stop(page, "run")
    expect(page.get_by_role("region", name="This run was stopped")).to_contain_text(f"joyride resume {sick_folder}")
    expect(page.get_by_role("region", name="Checkpoints")).to_contain_text("-step-")
    assert status_of(sick_folder)["state"] == "interrupted"

    page.keyboard.press("r")
    pid = status_of(sound_folder)["processes"][0]["pid"]
    os.kill(pid, signal.SIGSTOP)  # so that it does not save before it is killed
    stop(page, "sweep")
    expect(sound).to_contain_text("Stopping")
    os.kill(pid, signal.SIGKILL)
    expect(sound).to_contain_text("Killed")
    sweep.process.wait(TIMEOUT_SECONDS)
    expect(page.locator(".group > header")).to_contain_text(f"joyride resume {tmp_path}/runs/sweep")
    sound.locator("a").click()
    expect(page.get_by_role("region", name="This run was killed")).to_contain_text("joyride resume")


def test_the_zoom_and_the_selection_outlast_updates_and_a_reload(page, launcher, tmp_path):
    for name, lr in (("a", 0.1), ("b", 0.2), ("c", 0.3)):
        saved(tmp_path / "runs" / name, [lr * n for n in range(100)], {"algo.lr": lr}, state="interrupted")
    saved(tmp_path / "runs/pong", [-21, -20], env="pong", preset="ppo", agent_steps=2_000_000)
    page.goto(Dashboard(launcher).address)
    for name in ("a", "b", "pong"):
        page.get_by_label(f"Select {name}", exact=True).check()
    page.get_by_role("link", name="Compare curves").click()
    pole, pong = (page.get_by_role("region", name=env) for env in ("CartPole-v1", "pong"))
    expect(pong).to_contain_text("Published: ")
    expect(pole.locator("tbody tr")).to_contain_text(["algo.lr=0.2", "algo.lr=0.1"])

    box = pole.locator("plot-area").bounding_box()

    def hover():
        """A chart that is being drawn misses a single move."""
        page.mouse.move(box["x"] + 0.3 * box["width"], box["y"] + 100)
        return re.fullmatch(r"At 2[\d.]*k steps", pole.locator("th.value").inner_text())

    wait_until(hover, "the values under the pointer", pause=0.2)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.6 * box["width"], box["y"] + 100, steps=3)
    page.mouse.up()
    page.mouse.move(0, 0)
    plotted(page, "data[0].x.length < 50")
    zoom = plotted(page, "layout.xaxis.range")
    assert 1000 < zoom[0] < zoom[1] < 7000

    def assert_kept():
        expect(pole.locator("tbody tr")).to_contain_text(["algo.lr=0.1", "algo.lr=0.2"])
        expect(page.get_by_text("3 selected")).to_be_visible()
        assert plotted(page, "layout.xaxis.range") == zoom

    go_on(tmp_path / "runs/a", [77] * 10, state="interrupted")
    go_on(tmp_path / "runs/b", [5] * 10, state="interrupted")
    assert_kept()
    page.reload()
    assert_kept()

    pole.get_by_role("button", name="Reset zoom").click()
    plotted(page, "layout.xaxis.range[1] == 11000")
    pole.locator("plot-area").press("+")
    plotted(page, "layout.xaxis.range[1] == 8250")
    page.get_by_label("Metric").select_option("loss")
    page.get_by_role("button", name="Time").click()
    plotted(page, "data[0].y.at(-1) == 7.7 && layout.xaxis.title.text == 'minutes'")
    pole.get_by_role("button", name="Show ppo-vector algo.lr=0.1").click()
    plotted(page, "data.length == 1 && data[0].y.at(-1) == 0.5")

    # As after --overwrite while the tab was hidden: another run has the same folder, state and steps.
    other = saved(tmp_path / "other", [9] * 110, {"algo.lr": 0.2}, state="interrupted", seconds=221)
    for name in ("metrics.jsonl", "status.json"):
        (other / name).replace(tmp_path / "runs/b" / name)
    plotted(page, "data[0].y.at(-1) == 0.9")


def test_the_keyboard_a_narrow_screen_and_hostile_text(page, launcher, tmp_path):
    verdicts = [{"code": HOSTILE, "message": f"{HOSTILE}."}]
    hostile = saved(tmp_path / "runs" / HOSTILE, [1, 2], state="failed", error=HOSTILE, advice=HOSTILE, health=verdicts)
    for name in ("config.toml", "metrics.jsonl"):
        text = (hostile / name).read_text()
        (hostile / name).write_text(re.sub(r'"(ppo-vector|loss)"', f'"{HOSTILE}"', text))
    clip = io.BytesIO()
    Image.new("P", (7, 5)).save(clip, "GIF")
    (hostile / "clip.gif").write_bytes(clip.getvalue())
    saved(tmp_path / "runs/best", [1, 300], {"algo.gamma": 0.5})
    (saved(tmp_path / "runs/broken", [1, 30]) / "config.toml").write_text("[")
    page.goto(Dashboard(launcher).address)

    names = page.locator("a.run")
    page.get_by_role("button", name="Score").press("Enter")
    expect(names).to_have_text(["best", "broken", HOSTILE])
    expect(row(page, "broken")).to_contain_text(re.compile("Damaged.*config.toml"))
    page.keyboard.type("/-broken\n")
    expect(names).to_have_text(["best", HOSTILE])
    page.keyboard.type("jx")
    go_on(hostile, [400], state="failed", error=HOSTILE, advice=HOSTILE, health=verdicts, time_split={HOSTILE: 1})
    expect(names).to_have_text([HOSTILE, "best"])
    expect(names.first).to_be_focused()
    expect(row(page, HOSTILE).get_by_role("checkbox")).to_be_checked()

    page.keyboard.press("Enter")
    for selector in ("h1", ".banner pre", ".banner.warning p", ".advice", ".multiples > :last-child h3"):
        expect(page.locator(selector)).to_contain_text(HOSTILE)
    expect(page.locator("img.clip")).to_have_js_property("naturalWidth", 7)
    page.get_by_role("button", name="Config").click()
    page.get_by_label("Compare with").select_option(label="runs/best")
    expect(page.locator(".config tbody tr")).to_have_text([f"preset{HOSTILE}ppo-vector", "algo.gamma0.990.5"])

    page.set_viewport_size({"width": 360, "height": 700})
    page.get_by_role("button", name="Use the dark theme").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(17, 20, 25)")
    for key, selector in (("", "h1"), ("Escape", "a.run:focus"), ("c", ".legend a")):
        if key:
            page.keyboard.press(key)
        expect(page.locator(selector)).to_contain_text(HOSTILE)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        expect(page.locator("main b, main img:not(.clip)")).to_have_count(0)


def test_a_lost_server_is_reported_and_a_new_one_has_a_new_token(page, launcher, tmp_path):
    saved(tmp_path / "runs/first", [1, 2])
    port = free_port()
    dashboard = Dashboard(launcher, "--host", "0.0.0.0", port=port)
    page.goto(dashboard.address)
    page.wait_for_selector("a.run")
    page.reload()
    expect(row(page, "first")).to_be_visible()

    dashboard.command.process.kill()
    dashboard.command.process.wait()
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer")
    expect(row(page, "first")).to_be_visible()
    saved(tmp_path / "runs/second", [1, 2])
    Dashboard(launcher, port=port)
    expect(row(page, "second")).to_be_visible()
    expect(page.get_by_role("alert")).to_be_empty()

    with RunFolder(saved(tmp_path / "live", [1, 2], state="running")).claimed():
        (tmp_path / "live").rename(tmp_path / "runs/live")  # only now, since the server takes the lock when it looks
        row(page, "live").locator("a").click()
        page.get_by_role("button", name="Stop run").click()
        expect(page.get_by_role("dialog")).to_contain_text(re.compile("needs the token.*joyride stop "))
    page.errors = [error for error in page.errors if "Failed to load resource" not in error]


def test_a_run_of_two_games_is_shown_under_each(page, launcher, tmp_path):
    saved(tmp_path / "runs/alone", [-21, -19], env="pong", preset="ppo-fast")
    tasks = {"pong": {"score_last20": -17}, "breakout": {"score_last20": 3}}
    both = saved(tmp_path / "runs/both", [0], env="pong,breakout", agent_steps=400, score_last20=None, tasks=tasks)
    (both / "metrics.jsonl").unlink()
    scores = [{"task/pong/score_last20": n - 21, "task/breakout/score_last20": n - 1} for n in range(1, 5)]
    append(both / "metrics.jsonl", [{"agent_steps": 100 * n, "seconds": n} | s for n, s in enumerate(scores, 1)])
    page.goto(Dashboard(launcher).address)
    expect(row(page, "both").locator("td.score .task")).to_have_text(["pong-17", "breakout3"])
    expect(row(page, "both").locator("svg.sparkline")).to_have_count(2)

    page.get_by_role("navigation").get_by_text("Curves").click()
    expect(page.locator("curve-chart h2")).to_have_text(["breakout", "pong"])
    legend = page.get_by_role("region", name="pong").locator("tbody tr")
    expect(legend).to_contain_text([re.compile("ppo-fast on 2 tasks.*-17"), re.compile("ppo-fast.*-19")])

    legend.first.get_by_role("link").click()
    expect(page.locator("curve-chart h2")).to_have_text(["Score on pong", "Score on breakout"])
    expect(page.locator(".facts")).to_contain_text(re.compile("Score on pong-17Score on breakout3Steps400"))
    plotted(page, "data[0].x.at(-1) == 200 && data[0].y.at(-1) == -17")
