import csv
import io
import re
import subprocess
import sys

import pytest

from tests.report.made import incomplete_net, net, op
from tfhooks_profile.model.profile import Loop
from tfhooks_profile.store import storage

JSON = ("--format", "json")


def flops_by_name(document):
    return [(row["name"], row["flops"]) for row in document["rows"]]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (
            "--depth 2",
            [("net", 20100), ("net/body", 18100), ("net/head", 2000), ("(optimizer)", 900)],
        ),
        ("--by op-type", [("MatMul", 20000), ("Adam", 900), ("AddV2", 100)]),
        ("--by Op_Types --sort name", [("Adam", 900), ("AddV2", 100), ("MatMul", 20000)]),
        ("--by phase", [("backward", 12000), ("forward", 8100), ("optimizer", 900)]),
        ("--by device", [("CPU:0", 21000)]),
        ("--by op --depth 1", [("grad/", 12000), ("net/", 8100), ("Adam", 900)]),
        ("--by op --sort time --top 1", [("net/head/MatMul", 2000)]),
        ("--by op --min-flops 5k", [("grad/net/body/a/MatMul", 8000)]),
        ("--by op --min-time 10ms", [("net/head/MatMul", 2000)]),
        ("--by op --min-bytes 1KiB", [("net/body/b/MatMul", 2000)]),
        ("--name HEAD", [("net", 2000), ("net/head", 2000)]),
        ("--by phase --name ^grad.*/b/", [("backward", 4000)]),
        ("--by phase --device gpu", []),
        ("--top 3", [("net", 20100), ("net/body", 18100), ("net/body/a", 12000)]),
    ],
)
def test_rows_are_grouped_filtered_and_sorted(cli, store, arguments, expected):
    document = cli("report", store(net()), *arguments.split(), *JSON).json
    assert flops_by_name(document) == expected
    assert document["flops"] == 21000


def test_the_latest_capture_is_shown_unless_a_step_is_chosen(cli, store):
    logs = store(net(2, head=1000), net(1000, head=3000))
    assert cli("report", logs, *JSON).json["flops"] == 22000
    assert cli("report", logs, "--step", 2, *JSON).json["flops"] == 20000
    assert cli("report", logs, "--step", "1,000", *JSON).json["flops"] == 22000
    assert cli("report", logs, "--step", 7).refused(logs, "step 7", "2, 1000")


def test_an_average_has_its_spread_and_takes_an_absent_layer_as_free(cli, store):
    logs = store(net(1, 1000), net(2, 2000), net(3, 3000, extra=[op("rare/MatMul", 300)]))
    rows = {row["name"]: row for row in cli("report", logs, "--average", *JSON).json["rows"]}
    head = [rows["net/head"][f"flops{part}"] for part in ("", "_stdev", "_min", "_max")]
    assert (head, rows["rare"]["flops"]) == ([2000, 1000, 1000, 3000], 100)
    assert "2 kFLOP ±50%" in cli("report", logs, "--average").out


def test_an_average_says_if_only_some_captures_have_a_figure(cli, store):
    logs = store(net(1, step_seconds=None), net(2, step_seconds=0.5), net(3, step_seconds=None))
    assert "Step time 500 ms in 1 of 3 captures" in cli("report", logs, "--average").words


def test_an_average_is_a_lower_bound_if_any_capture_is(cli, store):
    text = cli("report", store(incomplete_net(step=1), net(2)), "--average").out
    assert ">= 21,000" in text
    assert "Mystery" in text


def test_modes_are_kept_apart(cli, store):
    logs = store(net(2), net(9, head=0, mode="evaluate"))
    result = cli("report", logs, "--average", *JSON)
    assert (result.json["steps"], "evaluate" in result.err) == ([2], True)
    assert cli("report", logs, "--mode", "evaluate", *JSON).json["flops"] == 19000
    assert cli("report", logs, "--mode", "predict").refused("evaluate, train")


def test_runs_are_kept_apart_and_the_others_are_named(cli, store, tmp_path):
    old, new = store(net(2), net(3), run="old"), store(net(4, head=0), run="new")
    result = cli("report", tmp_path, "--average", *JSON)
    assert (result.json["source"], result.json["flops"]) == (str(new), 19000)
    assert str(old) in result.err


def test_a_script_started_again_in_the_same_directory_is_a_new_run(cli, store):
    again = [net(2, head=0, wall_time=200.0), net(5, head=0, wall_time=201.0)]
    document = cli("report", store(net(2), net(100), *again), "--average", *JSON).json
    assert (document["steps"], document["flops"]) == ([2, 5], 19000)


@pytest.mark.parametrize("second_run", ["logs", "logs/other machine"])
def test_a_job_has_each_workers_figures_and_their_total(cli, store, second_run):
    def worker(name, step, head, waiting):
        wait = op("CollectiveReduceV2", 0, waiting, category="collective")
        return net(step, head, [wait], worker=name)

    logs = store(worker("worker-0", 9, 2000, 0.25))
    store(worker("worker-1", 2, 0, 9.0), worker("worker-1", 8, 5000, 0.5), run=second_run)
    job = cli("report", logs, *JSON).json["job"]
    found = [(w["worker"], w["flops"], w["collective_seconds"]) for w in job["workers"]]
    assert found == [("worker-0", 21000, 0.25), ("worker-1", 24000, 0.5)]
    assert (job["flops"], job["flops_per_second"]) == (45000, pytest.approx(45000 / 0.03))
    assert "Job total 45,000 1.5 MFLOP/s 750 ms" in " ".join(cli("report", logs).out.split())
    assert cli("report", logs, "--worker", "worker-1", *JSON).json["flops"] == 24000
    store(worker("worker-2", 9, 0, None))
    assert re.search(r"^Job total .* -$", cli("report", logs).out, re.MULTILINE)


def test_a_loop_is_shown_as_body_iterations_and_total(cli, store):
    profile = net(extra=[op("rnn/MatMul", 600, loop="w")], loops=(Loop(name="w", iterations=30),))
    assert "w 20 FLOP 30 600 FLOP" in " ".join(cli("report", store(profile)).out.split())


def test_a_loops_body_includes_the_loops_inside_it(cli, store):
    ops = [op("rnn/AddV2", 30, loop="outer"), op("rnn/MatMul", 600, loop="inner")]
    loops = (Loop(name="outer", iterations=3), Loop(name="inner", iterations=30, parent="outer"))
    text = " ".join(cli("report", store(net(extra=ops, loops=loops))).out.split())
    assert "outer 210 FLOP 3 630 FLOP inner 20 FLOP 30 600 FLOP" in text


def test_two_wrapped_functions_are_kept_apart(cli, store):
    logs = store(net(2), net(4))
    second = storage.run_directory(str(logs), "train2", "")
    for step in (3, 5):
        storage.save(net(step, head=0), second)
    result = cli("report", logs, "--average", *JSON)
    assert (result.json["steps"], result.json["flops"]) == ([2, 4], 21000)
    assert second in result.err
    assert second in cli("diff", logs, logs).err
    assert cli("report", second, "--average", *JSON).json["steps"] == [3, 5]


def test_only_the_capture_that_is_shown_is_parsed(cli, store, monkeypatch):
    logs = store(*(net(step, wall_time=1.8e9 + step) for step in range(2, 12)))
    parsed, load = [], storage.load
    monkeypatch.setattr(storage, "load", lambda path: parsed.append(path) or load(path))
    assert cli("report", logs, *JSON).json["steps"] == [11]
    assert len(parsed) == 1


@pytest.mark.parametrize(("step", "arguments", "shown"), [(4, (), [3]), (3, ["--average"], [2, 4])])
def test_a_file_that_is_damaged_in_its_middle_is_left_out(cli, store, step, arguments, shown):
    logs = store(net(2), net(3), net(4))
    damaged = next(logs.rglob(f"*{step}.profile.json"))
    damaged.write_text(damaged.read_text().replace('"ops":', '"ops"'))
    result = cli("report", logs, *arguments, *JSON)
    assert (result.json["steps"], result.err.count(str(damaged))) == (shown, 1)


def test_names_stay_text_in_a_pipe_and_in_a_spreadsheet(cli, store):
    names = ["=1+1", "@SUM(A1)", " -2", "[bold]x\x1b[2J", 'a,"b"\nc']
    logs = store(net(extra=[op(f"{name}/MatMul", 2) for name in names]))
    text = cli("report", logs).out
    assert "[bold]x\\x1b[2J" in text
    assert "\x1b" not in text
    rows = list(csv.DictReader(io.StringIO(cli("report", logs, "--format", "csv").out)))
    expected = ["'=1+1", "'@SUM(A1)", "' -2", "[bold]x\\x1b[2J", 'a,"b"\\nc']
    assert [row["name"] for row in rows if row["flops"] == "2"] == expected


def test_a_narrow_terminal_folds_names_and_cuts_no_number(cli, store, monkeypatch):
    monkeypatch.setattr("tfhooks_profile.cli.terminal.width", lambda output: 40)
    text = cli("report", store(net(extra=[op("Z" * 200, 123_000)])), "--by", "op").out
    assert "123 kFLOP" in text
    assert "…" not in text
    assert text.count("Z") == 200


def test_the_suffix_of_the_output_file_picks_the_format(cli, store, tmp_path):
    target = tmp_path / "new folder" / "out.CSV"
    assert cli("report", store(incomplete_net()), "-o", target).code == 0
    rows = {row["name"]: row for row in csv.DictReader(target.read_text().splitlines())}
    assert (rows["net/head"]["lower_bound"], rows["net/body"]["lower_bound"]) == ("true", "false")


def test_html_is_the_tabs_page_for_the_chosen_capture(cli, store):
    logs = store(net(2), net(3))
    assert '"opens_on":"step-000000002"' in cli("report", logs, "--step", 2, "--format", "html").out


def test_a_damaged_file_is_named_and_the_others_are_read(cli, store):
    logs = store(net(2))
    damaged = logs / "cut.profile.json"
    damaged.write_text('{"format": "tfh')
    result = cli("report", logs, *JSON)
    assert (result.json["flops"], str(damaged) in result.err) == (21000, True)
    assert cli("report", damaged).refused(damaged, "cut short")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--min-time 5", "unit"),
        ("--name *conv*", "regular expression"),
        ("--by colour", "colour"),
        ("--by phase --depth 2", "--depth"),
        ("--average --step 2", "--average"),
        ("--format html --by op", "--by"),
        ("--output base.profile.json", "stored profiles"),
        ("--output .", "cannot be written"),
    ],
)
def test_a_bad_option_is_refused_with_its_cause(cli, store, arguments, cause):
    assert cli("report", store(net()), *arguments.split()).refused(cause)


def test_a_missing_or_empty_directory_is_refused(cli, tmp_path):
    assert cli("report", tmp_path / "absent").refused("absent", "no such file")
    assert cli("report", tmp_path).refused(tmp_path, "no profiles")
    assert cli("report", "").refused("empty")


def test_reading_imports_no_tensorflow_and_survives_an_ascii_pipe(store, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    logs = store(net(extra=[op("層/MatMul", 2)]), run="журнал 1")
    command = [sys.executable, "-X", "importtime", "-m", "tfhooks_profile", "report", logs]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "21,002" in result.stdout
    assert "tensorflow" not in result.stderr


def test_parameters_that_are_unknown_are_not_shown_as_0(cli, store):
    known, unknown = store(net(), run="known"), store(net(layers=()), run="unknown")
    assert cli("report", unknown, *JSON).json["parameters"] is None
    assert "Parameters" not in cli("report", unknown).out
    by_op = cli("report", known, "--by", "op", *JSON).json
    assert (by_op["parameters"], by_op["rows"][0]["parameters"]) == (71, None)
    assert "Total 21,000 21,000 +0 - " in " ".join(cli("diff", known, unknown).out.split())


@pytest.mark.parametrize(("seconds", "said"), [(0.02, "no bottleneck"), (5.0, "little to go on")])
def test_a_step_hidden_in_compiled_code_is_not_called_healthy(cli, store, seconds, said):
    unnamed = op("xla/step", 0, seconds, op_type="XLA", layer=None, category="unmatched")
    logs = store(net(extra=[unnamed], step_seconds=seconds + 0.03))
    assert said in " ".join(cli("report", logs).out.split())
