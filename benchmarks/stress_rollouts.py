"""The rollouts of the stress run. The callers check that no version answers while it is held back."""

import contextlib
import http.client
import json
import os
import time

TOKEN = "stress"
# Each version answers one more than the one before.
STRICT = {"max_differ": 0, "min_requests": 20}
LENIENT = STRICT | {"atol": 10}


def _manage(port, method, action, document):
    """A call that a dying worker cuts off, or that meets another change, is made again."""
    for _ in range(20):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=180)
        with contextlib.closing(connection), contextlib.suppress(ConnectionError):
            headers = {"Authorization": f"Bearer {TOKEN}"}
            connection.request(method, f"/v2/repository/models/m/{action}", json.dumps(document), headers)
            response = connection.getresponse()
            answer = json.loads(response.read())
            if response.status == 200:
                return answer
            if response.status != 409:
                raise RuntimeError(f"{method} {action} was refused: {answer}")
        time.sleep(0.2)
    raise RuntimeError(f"{method} {action} was never answered.")


def roll_out(site, store):
    """Shadow, roll back, split and promote one version, with a worker or each replica lost on the way."""

    def manage(method, action, document=None):
        return [_manage(port, method, action, document or {}) for port in site.managed_ports]

    def wait_for(what, condition):
        deadline = time.monotonic() + 180
        while not all(map(condition, views := manage("GET", "rollout"))):
            if time.monotonic() > deadline:
                raise RuntimeError(f"The rollout never came to {what}: {views}")
            time.sleep(0.2)

    def wait_for_state(state):
        wait_for(state, lambda view: view["state"] == state and view["new"] == store.newest)

    manage("POST", "rollout", {"shadow": "50%"} | STRICT)
    store.add(os.rename, is_barred=True)
    wait_for_state("rolled_back")
    site.disrupt()
    site.edit()
    wait_for_state("rolled_back")

    store.barred -= {store.newest}
    manage("POST", "rollout", {"split": "30%", "shadow": "50%", "version": store.newest})
    wait_for("a split", lambda view: view["report"] and min(view["report"]["answered"].values()) >= 20)
    manage("POST", "rollback")
    store.barred |= {store.newest}
    time.sleep(2)  # the server looks at its files every second

    store.barred -= {store.newest}
    manage("POST", "rollout", {"split": "70%", "shadow": "50%", "version": store.newest} | LENIENT)
    wait_for_state("promoted")
    manage("DELETE", "rollout")
    store.retire_earlier()
