#!/usr/bin/env python3
"""Keeps a live copy of one path of a Leaflog store, and prints it whenever it changes.

    agent run --http 127.0.0.1:7171 &
    LEAFLOG_TOKEN=$(agent token) python3 examples/watch.py http://127.0.0.1:7171 /todo

It needs only the standard library, and carries on where it left off when the service restarts.
"""

from __future__ import annotations

import argparse
import http.client
import json
import os
import sys
import time
import urllib.parse
from collections.abc import Iterator
from typing import Any

RETRY_SECONDS = 0.5


def events(url: str, token: str, path: str, cursor: str | None) -> Iterator[dict[str, Any]]:
    """Yields the events after `cursor`, or a snapshot and then its changes, until the connection ends."""
    headers = {"Authorization": f"Bearer {token}"}
    if cursor is not None:
        headers["Last-Event-ID"] = cursor
    connection = http.client.HTTPConnection(urllib.parse.urlsplit(url).netloc)
    try:
        connection.request("GET", "/v1/watch" + urllib.parse.quote(path), headers=headers)
        response = connection.getresponse()
        if response.status == http.HTTPStatus.SERVICE_UNAVAILABLE:
            return  # Pending: files are on their way.
        if response.status != http.HTTPStatus.OK:
            sys.exit(f"{response.status} {response.reason}: {json.load(response)['detail']}")
        data: list[bytes] = []
        for line in response:
            if line.startswith(b"data:"):
                data.append(line.removeprefix(b"data:"))
            elif line == b"\n" and data:
                yield json.loads(b"".join(data))
                data.clear()
    finally:
        connection.close()


def keys(path: str) -> list[str]:
    """Splits a path. `~1` is a slash, `~0` is a tilde, and `~2` stands for nothing."""
    return [key.replace("~2", "").replace("~1", "/").replace("~0", "~") for key in path.split("/") if key]


def changed(value: Any, below: list[str], change: dict[str, Any]) -> Any:
    """Returns `value` with a change made at the keys `below` it."""
    if not below:
        return change.get("value")
    parent = value if isinstance(value, dict) else {}
    if len(below) == 1 and change["op"] == "rm":
        parent.pop(below[0], None)
    else:
        parent[below[0]] = changed(parent.get(below[0]), below[1:], change)
    return parent


def watch(url: str, token: str, path: str) -> None:
    value: Any = None
    cursor: str | None = None
    while True:
        try:
            for event in events(url, token, path, cursor):
                if event["event"] == "snapshot":
                    value = event.get("value")
                for change in event.get("changes", []):
                    value = changed(value, keys(change["path"])[len(keys(path)) :], change)
                cursor = event["cursor"]
                print(json.dumps(value, sort_keys=True), flush=True)
        except BrokenPipeError:
            return  # Nobody reads our output any more.
        except (OSError, http.client.HTTPException) as error:
            print(f"cannot reach {url} ({error}); trying again", file=sys.stderr)
        time.sleep(RETRY_SECONDS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("url", help="where the service listens, such as http://127.0.0.1:7171")
    parser.add_argument("path", help="what to watch, such as /todo")
    arguments = parser.parse_args()
    if not arguments.url.startswith("http://"):
        parser.error("the URL must start with http://")
    token = os.environ.get("LEAFLOG_TOKEN") or parser.error("set LEAFLOG_TOKEN to what `agent token` prints")
    try:
        watch(arguments.url, token, arguments.path)
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
