"""Adds tasks, and then prints the open ones whenever any machine changes them. Ctrl-C ends it.

python tasks.py ~/Sync/notes "Buy milk" "Water the ferns"
"""

import contextlib
import sys

import leaflog

if len(sys.argv) < 2:
    sys.exit("usage: python tasks.py FOLDER [TASK ...]")
folder, *titles = sys.argv[1:]

with contextlib.suppress(KeyboardInterrupt), leaflog.open(folder) as db:
    for title in titles:
        db.add("/tasks", {"title": title, "done": False})
    for _ in db.watch("/tasks"):
        tasks = db.list("/tasks", where={"done": False}, order_by="title")
        print("To do:", [task["value"].get("title") for task in tasks], flush=True)
