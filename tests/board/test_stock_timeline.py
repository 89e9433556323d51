import json

from tensorflow.core.framework.step_stats_pb2 import StepStats
from tensorflow.python.client.timeline import Timeline

from tests.board.captures import loop_capture
from tfhooks_profile.board.timeline import chrome_trace


def kinds(trace):
    events = json.loads(trace)["traceEvents"]
    return {(event["ph"], event.get("cat"), frozenset(event)) for event in events}


def processes(trace):
    return [event["args"] for event in json.loads(trace)["traceEvents"] if event["ph"] == "M"]


def test_our_timeline_has_the_processes_and_kinds_of_events_of_tensorflows():
    stats = StepStats()
    device = stats.dev_stats.add(device="/job:localhost/replica:0/task:0/device:CPU:0")
    for label in ("a = Const()", "b = Tanh(a)"):
        record = device.node_stats.add(
            node_name=label[0], timeline_label=label, all_start_micros=1, all_end_rel_micros=5
        )
        record.output.add().tensor_description.allocation_description.requested_bytes = 4
    stock = Timeline(stats).generate_chrome_trace_format(show_dataflow=True, show_memory=True)
    ours = chrome_trace(loop_capture(), show_dataflow=True, show_memory=True)
    assert (kinds(ours), processes(ours)) == (kinds(stock), processes(stock))
