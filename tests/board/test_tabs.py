"""Real training, seen through a real TensorBoard."""

import contextlib
import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from playwright.sync_api import TimeoutError as BrowserTimeout
from playwright.sync_api import expect

from tests.browser import PATIENCE_SECONDS, chromium, open_page, screenshot, tensorboard, wait_for
from tfhooks_profile import ProfilerCallback, ProfilerHook, load_profiles

v1 = tf.compat.v1
expect.set_options(timeout=PATIENCE_SECONDS * 1000)

BATCH, FEATURES, UNITS = 32, 24, 64
RECURRENT_FLOPS = 2 * BATCH * UNITS * UNITS
STEPS = 6
CAPTURED = (2, 5)
SOURCES = ("callback", "hook")
VISIBLE_TEXT = "card => card.shadowRoot.querySelector('iron-collapse').innerText"


def length(step):
    return 3 + step


def sequences():
    """Batches that grow longer with each step."""

    def batch(step):
        x = tf.ones([BATCH, length(step), FEATURES])
        return tf.ensure_shape(x, [BATCH, None, FEATURES]), tf.zeros([BATCH, UNITS])

    return tf.data.Dataset.range(1, STEPS + 1).map(batch)


def train_keras(log_dir):
    layers = [tf.keras.Input((None, FEATURES)), tf.keras.layers.SimpleRNN(UNITS, use_bias=False)]
    model = tf.keras.Sequential(layers)
    model.compile("sgd", "mse")
    theirs = tf.keras.callbacks.TensorBoard(str(log_dir))
    ours = ProfilerCallback(log_dir, save_steps=3, peak_flops=1e11, raise_errors=True)
    model.fit(sequences(), callbacks=[theirs, ours], verbose=0)


def training_op(x, y):
    with v1.variable_scope("rnn"):
        kernel = v1.get_variable("kernel", initializer=np.eye(UNITS, dtype="float32"))
        _, state = tf.while_loop(
            lambda time, _: time < tf.shape(x)[1],
            lambda time, state: (time + 1, tf.sin(state @ kernel)),
            (0, y + 1),
        )
    loss = tf.reduce_mean(tf.square(state))
    v1.summary.scalar("error", loss)
    optimizer = v1.train.GradientDescentOptimizer(0.1)
    return loss, optimizer.minimize(loss, v1.train.get_or_create_global_step())


def train_session(log_dir):
    hook = ProfilerHook(3, output_dir=str(log_dir), peak_flops=1e11, raise_errors=True)
    if hasattr(tf, "estimator"):

        def model(features, labels, mode):
            loss, train = training_op(features, labels)
            return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train)

        tf.estimator.Estimator(model, str(log_dir)).train(sequences, [hook], steps=STEPS)
        return
    with tf.Graph().as_default():
        _, train = training_op(*v1.data.make_one_shot_iterator(sequences()).get_next())
        with v1.train.MonitoredTrainingSession(
            checkpoint_dir=str(log_dir), hooks=[hook]
        ) as session:
            for _ in range(STEPS):
                session.run(train)


@pytest.fixture(scope="module")
def log_dir(tmp_path_factory):
    directory = tmp_path_factory.mktemp("logs")
    train_keras(directory / "callback")
    train_session(directory / "hook")
    return directory


def serve(log_dir, **options):
    with tensorboard(log_dir, **options) as board:

        def loaded():
            graphs = board.json("data/plugin/graphs/info")
            tags = [len(graphs.get(run_of(source), {}).get("tags", ())) for source in SOURCES]
            return tags == [2, 2] and "hook" in graphs and "callback/train" in graphs

        wait_for(loaded, "the runs to load")
        yield board


@pytest.fixture(scope="module")
def board(log_dir):
    yield from serve(log_dir)


@pytest.fixture(scope="module")
def python_board(log_dir):
    yield from serve(log_dir, fast=False, path_prefix="/prefix")


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def visit(browser, board):
    yield lambda address: open_page(browser, board.url + address)
    for context in browser.contexts:
        context.close()


def run_of(source):
    return f"{source}/tfhooks/train"


def name_of(step):
    return f"step-{step:09d}"


def recurrent_product(profile):
    (row,) = [
        row
        for row in profile.ops
        if (row.category, row.phase) == ("matmul", "forward")
        and row.input_shapes == ((BATCH, UNITS), (UNITS, UNITS))
    ]
    return row


def series(board, run, tag):
    wait_for(lambda: tag in board.json("data/plugin/scalars/tags").get(run, ()), tag)
    points = board.json("data/plugin/scalars/scalars", run=run, tag=tag)
    return {step: value for _, step, value in points}


def xprof(board, source, step, tool):
    run = f"{run_of(source)}/{name_of(step)}"
    (host,) = [h["hostname"] for h in board.json("data/plugin/profile/hosts", run=run, tag=tool)]
    return board.json("data/plugin/profile/data", run=run, tag=tool, host=host)


@pytest.mark.parametrize("loader", ["board", "python_board"])
def test_either_loader_serves_our_scalars_and_graphs_beside_the_frameworks(
    request, log_dir, loader
):
    board = request.getfixturevalue(loader)
    described = board.json("data/plugin/scalars/tags")
    for source in SOURCES:
        run, profiles = run_of(source), load_profiles(log_dir / source)
        assert tuple(profile.step for profile in profiles) == CAPTURED
        flops = {profile.step: pytest.approx(profile.flops) for profile in profiles}
        wait_for(lambda run=run: len(series(board, run, "profile/flops")) == 2, "both captures")
        assert series(board, run, "profile/flops") == flops
        loop = recurrent_product(profiles[0]).loop
        assert series(board, run, f"profile/iterations/{loop}") == {s: length(s) for s in CAPTURED}
        assert all(tag["description"] for tag in described[run].values())
        for step in CAPTURED:
            graph = board.get("data/plugin/graphs/graph", run=run, tag=name_of(step)).decode()
            assert f'"{RECURRENT_FLOPS * length(step):,}"' in graph
    assert series(board, "callback/train", "epoch_loss")
    assert series(board, "hook", "error")
    assert b"global_step/Initializer/zeros" in board.get("data/plugin/graphs/graph", run="hook")


def test_the_scalars_tab_draws_the_counts(visit, log_dir):
    page = visit("#scalars&tagFilter=profile/flops&_smoothingWeight=0")
    page.get_by_text("Ignore outliers in chart scaling").first.click()
    heading = page.locator("tf-card-heading").get_by_text("tag: profile/flops", exact=True)
    chart = page.locator("tf-scalar-card", has=heading).first.locator("vz-line-chart2")

    def last_points():
        chart.hover(position={"x": 200, "y": 100})
        chart.hover(position={"x": chart.bounding_box()["width"] - 30, "y": 100})
        rows = [row.split() for row in page.locator("tr", has_text="tfhooks").all_inner_texts()]
        return len(rows) == len(SOURCES) and {row[0]: float(row[1]) for row in rows}

    assert wait_for(last_points, "the chart's tooltip") == {
        run_of(source): pytest.approx(load_profiles(log_dir / source)[-1].flops, rel=1e-3)
        for source in SOURCES
    }
    screenshot(page, "scalars")


@pytest.mark.parametrize("source", SOURCES)
def test_the_graph_tab_shows_each_captures_own_sums(visit, log_dir, source):
    page = visit("#graphs")
    controls = page.locator("tf-graph-controls")

    def choose(menu, item):
        option = controls.locator(f"{menu} paper-item").get_by_text(item, exact=True)

        def chosen():
            # The menu may close by itself while the page is still loading.
            if not option.is_visible():
                controls.locator(f"{menu} paper-dropdown-menu").click()
            with contextlib.suppress(BrowserTimeout):
                option.click(timeout=5000)
                return True

        wait_for(chosen, f"the option {item}")

    def select(pattern):
        search = controls.locator("tf-graph-node-search")
        search.locator("input").fill("")
        search.locator("input").fill(pattern)
        search.locator("#search-match").first.click()

    def card_with_times(name):
        # A card looks its times up only when the selection changes, and hides any older ones.
        select(f"^(?!{re.escape(name)}$).*MatMul")
        select(f"^{re.escape(name)}$")
        text = page.locator("tf-node-info").evaluate(VISIBLE_TEXT)
        return "Compute Time" in text and text

    choose(".runs-row", run_of(source))
    for profile in load_profiles(log_dir / source):
        row = recurrent_product(profile)
        with page.expect_response(re.compile(f"graphs/graph.*{name_of(profile.step)}")):
            choose(".tags-row", name_of(profile.step))
        with page.expect_response(re.compile(f"graphs/run_metadata.*{name_of(profile.step)}")):
            controls.get_by_text("Profile", exact=True).click()
        controls.get_by_text("Compute time", exact=True).click()
        expect(page.locator("#progress-msg")).to_be_hidden()
        card = wait_for(lambda row=row: card_with_times(row.name), "the capture's times")
        assert f'"{RECURRENT_FLOPS * length(profile.step):,}"' in card
        assert f"[{BATCH}, {UNITS}]" in card
        assert re.search(r"Memory\s+[\d.]+ KB", card)
        shown, unit = re.search(r"Compute Time\s+([\d.]+) (\S+)", card).groups()
        seconds = float(shown) * {"µs": 1e-6, "ms": 1e-3}[unit]
        assert seconds == pytest.approx(row.seconds, rel=0.01, abs=1e-6)
    screenshot(page, f"graph-{source}")


@pytest.mark.parametrize("source", SOURCES)
def test_the_profile_tab_has_the_step_time_and_every_execution(visit, board, log_dir, source):
    profile = load_profiles(log_dir / source)[-1]
    row = recurrent_product(profile)
    table = xprof(board, source, profile.step, "framework_op_stats")[0]
    columns = [column["id"] for column in table["cols"]]
    rows = [dict(zip(columns, [c["v"] for c in r["c"]], strict=False)) for r in table["rows"]]
    (shown,) = [shown for shown in rows if shown["operation"] == row.name]
    assert shown["occurrences"] == length(profile.step)
    assert shown["total_self_time"] == pytest.approx(row.seconds * 1e6, abs=0.01)

    page = visit("#profile")
    tab = page.frame_locator("iframe")
    summary = tab.locator("performance-summary")
    expect(summary).to_contain_text("Average Step Time")
    tab.locator("mat-select").first.click()
    tab.get_by_role("option", name=f"{run_of(source)}/{name_of(profile.step)}").click()
    expect(summary).to_contain_text(
        re.compile(rf"better\.\s*{profile.traced_seconds * 1e3:.1f} ms")
    )
    screenshot(page, f"overview-{source}")


@pytest.mark.parametrize("source", SOURCES)
def test_the_trace_viewer_shows_an_events_flops(visit, log_dir, source):
    profile = load_profiles(log_dir / source)[-1]
    run = f"{run_of(source)}/{name_of(profile.step)}"
    page = visit(f"data/plugin/profile/index.html?run={run}&tag=trace_viewer@")
    viewer = page.frame_locator("iframe")
    viewer.get_by_text("Steps", exact=True).wait_for()
    name = recurrent_product(profile).name
    viewer.get_by_placeholder("Find Events").fill(name)
    wanted = re.compile(rf'Title\s+{re.escape(name)}\s.*FLOPs\s+"{RECURRENT_FLOPS:,}"', re.DOTALL)

    def text():
        # The viewer replaces querySelectorAll, which most of Playwright's locators need.
        return page.frames[-1].evaluate("document.body.innerText")

    def next_match_is_the_product():
        viewer.get_by_text("→").click()
        for _ in range(20):
            if "FLOPs" in (shown := text()):
                break
            page.wait_for_timeout(100)
        return wanted.search(shown)

    wait_for(lambda: re.search(r"0 of [1-9]", text()), "the search")
    assert wait_for(next_match_is_the_product, "the event's details")
    screenshot(page, f"trace-{source}")


@pytest.mark.skipif(not Path("/proc/net/tcp").exists(), reason="reads Linux's table of sockets")
def test_tensorboard_and_xprof_use_only_loopback(board):
    xprof(board, "hook", CAPTURED[0], "overview_page")
    children = Path(f"/proc/{board.pid}/task/{board.pid}/children").read_text().split()
    opened = [path for pid in (board.pid, *children) for path in Path(f"/proc/{pid}/fd").iterdir()]
    ours = set()
    for path in opened:
        # The server closes sockets and files meanwhile.
        with contextlib.suppress(FileNotFoundError):
            ours.add(path.readlink().name)
    sockets = [
        line.split()
        for table in Path("/proc/net").glob("[tu][cd]p*")
        for line in table.read_text().splitlines()[1:]
    ]
    addresses = {fields[1].split(":")[0] for fields in sockets if f"socket:[{fields[9]}]" in ours}
    ipv4, ipv6, mapped = "0100007F", "0" * 24 + "01000000", "0" * 16 + "FFFF00000100007F"
    assert ipv4 in addresses
    assert addresses <= {ipv4, ipv6, mapped}
