"""Fault injectors. Each returns whether it found a target, and is counted only if it did."""

import signal
import time
from pathlib import Path

import psutil

from runtime_manager.common.atomic_files import remove_tree
from tests.faults import isolation, provider
from tests.faults.clients import SLEEP_COMMAND
from tests.support.file_trees import read_tree, write_tree
from tests.support.model import build_bash_call
from tests.support.waiting import poll_condition, wait_until

INJECTION_TIMEOUT_SECONDS = 5
JOURNAL_FILE_COUNT = 200


def _stop_panel(runner, signal_number):
    sockets = psutil.Process(runner.panel.process.pid).net_connections("unix")
    runner.panel.stop(signal_number)
    for path in {Path(connection.laddr) for connection in sockets}:
        if path.match("/tmp/pilothouse-*/relay"):  # A killed panel cannot remove its socket.
            remove_tree(path.parent)


def kill_panel(runner, random):
    _stop_panel(runner, random.choice([signal.SIGKILL] * 3 + [signal.SIGTERM]))
    return runner.panel.start()


def kill_panel_while_journaling(runner, random):
    """Kill it in the middle of a command, and check that the undo restores every file."""
    project, panel = runner.projects / "journal", runner.panel
    files = {f"data/{number:03}": random.randbytes(20) for number in range(JOURNAL_FILE_COUNT)}
    before = read_tree(write_tree(project, files | {".gitignore": "data/"}))
    tab, api = panel.open_session(project, "auto"), panel.open_api_client()
    command = 'for file in data/*; do echo new > "$file"; mv "$file" "$file.moved"; done; sleep 60'
    tab.send(runner.model.add_script(build_bash_call(command)))
    trigger_file = project / f"data/{random.randrange(JOURNAL_FILE_COUNT // 2):03}.moved"
    wait_until(trigger_file.exists)
    kill_panel(runner, random)
    with api:  # It has no connection to the old panel, unlike the client that the users share.
        preview = api.get(f"/sessions/{tab.id}/undo").json()
        body = {"digest": preview["digest"], "overwrite": [step["id"] for step in preview["steps"]]}
        api.post(f"/sessions/{tab.id}/undo", json=body).raise_for_status()
    assert read_tree(project) == before, "The undo after a crash did not restore every file"
    return True


def _kill_random_process(find_processes, random):
    processes = poll_condition(find_processes, INJECTION_TIMEOUT_SECONDS)
    return processes and isolation.kill_process(random.choice(processes))


def kill_worker(runner, random):
    return _kill_random_process(runner.panel.find_workers, random)


def kill_command(runner, random):
    return _kill_random_process(lambda: runner.panel.find_descendants(SLEEP_COMMAND), random)


def kill_shell(runner, random):
    """Kill a shell host, its sandbox or a command's subreaper."""
    return _kill_random_process(lambda: runner.panel.find_descendants("shell/host.py"), random)


def drop_sockets(runner, random):
    for user in random.sample(runner.users, random.randint(1, len(runner.users))):
        user.drop_socket()
    return True


def fill_disk(runner, random):
    disks = random.choice(
        [[runner.panel.data_directory], [runner.panel.data_directory, runner.projects]]
    )
    # Otherwise SQLite keeps writing to the space that its WAL file has already allocated.
    runner.panel.query("PRAGMA wal_checkpoint(TRUNCATE)")
    for _ in range(random.randint(5, 25)):  # Repeat, because the panel frees some space.
        for disk in disks:
            isolation.exhaust_disk_space(disk)
        time.sleep(0.1)
    for disk in disks:
        isolation.free_disk_space(disk)
    return True


def _fail_request(runner, failure):
    runner.model.failures.append(failure)
    is_injected = poll_condition(lambda: not runner.model.failures, INJECTION_TIMEOUT_SECONDS)
    runner.model.failures.clear()
    return is_injected


def stall_provider(runner, random):
    return _fail_request(runner, provider.build_stall_handler(random))


def disconnect_provider(runner, random):
    return _fail_request(runner, provider.build_disconnect_handler(random))


def send_malformed_response(runner, random):
    return _fail_request(runner, provider.build_malformed_handler(random))


RESTART_FAULTS = [kill_panel, kill_panel_while_journaling]
FAULTS = [
    *RESTART_FAULTS,
    *(kill_worker, kill_command, kill_shell, drop_sockets, fill_disk),
    *(stall_provider, disconnect_provider, send_malformed_response),
]
