"""Which of a job's processes this is."""

import json
import os


def worker_name() -> str:
    """Such as `worker-1` or `chief-0`, from TF_CONFIG. Empty outside a cluster."""
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        task = config["task"]
        return task_name(task["type"], int(task.get("index", 0))) if config["cluster"] else ""
    except (ValueError, TypeError, KeyError, AttributeError):
        return ""


def task_name(job: str, index: int) -> str:
    """It becomes part of a path, so a job's name keeps only letters, digits and underscores."""
    return "".join(letter if letter.isalnum() else "_" for letter in job) + f"-{index}"
