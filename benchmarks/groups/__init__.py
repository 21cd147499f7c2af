"""The benchmark groups, by their names on the command line."""

from functools import partial

from benchmarks.groups import (
    api,
    approvals,
    checkpoint,
    endurance,
    first_load,
    first_token,
    inbox,
    long_history,
    many_clients,
    many_sessions,
    parallel,
    route_latency,
    scale,
    stream,
    tool_overhead,
)
from benchmarks.rows import Group

GROUPS = {
    "load": Group(first_load.collect_samples),
    "list": Group(many_sessions.collect_samples),
    "open": Group(long_history.collect_samples),
    "scale": Group(scale.collect_samples, has_peer=False),
    "token": Group(first_token.collect_samples),
    "stream": Group(stream.collect_samples),
    "code": Group(partial(stream.collect_samples, shape="code")),
    "table": Group(partial(stream.collect_samples, shape="table")),
    "parallel": Group(parallel.collect_samples, restarts=True),
    "flood": Group(endurance.collect_large_output_samples, has_peer=False),
    "crowd": Group(many_clients.collect_samples, has_peer=False),
    "stalled": Group(many_clients.collect_stalled_client_samples, has_peer=False),
    "endurance": Group(endurance.collect_samples, has_peer=False),
    "sweep": Group(route_latency.collect_samples, has_peer=False),
    "gate": Group(tool_overhead.collect_samples, has_peer=False),
    "approvals": Group(approvals.collect_samples, has_peer=False),
    "checkpoint": Group(checkpoint.collect_samples, has_peer=False),
    "api": Group(api.collect_samples, has_peer=False),
    "inbox": Group(inbox.collect_samples, has_peer=False),
}
