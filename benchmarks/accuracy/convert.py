"""Convert public, human-labelled data sets to files for `agenteval calibrate`.

    python benchmarks/accuracy/convert.py DATA OUT

DATA contains the directories nq301, evouna and begin-wow (docs/local-evaluators.md lists their sources). Each
data set becomes NAME.tuning.jsonl and NAME.held-out.jsonl in OUT. A seeded hash of the question or passage
determines the split, so no question or passage is in both.
"""

import argparse
import csv
import hashlib
import json
import re
from pathlib import Path

SEED = "agenteval-1"
SEPARATOR = " | "
SYSTEMS = ("fid", "gpt35", "chatgpt", "gpt4", "newbing")


def read_tsv_rows(path, **dialect):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t", **dialect))


def load_nq301(data_directory):
    """Yield (question, example) pairs from NQ301."""
    gold_answers = {
        row["Question"]: row["Gold answers"] for row in read_tsv_rows(data_directory / "nq301/NQ301_BEM.tsv")
    }
    for row in read_tsv_rows(data_directory / "nq301/NQ301_human.tsv"):
        question = row["Question"]
        label = row["Acceptable?"] == "Yes"
        yield question, build_example(question, row["Model answer"], gold_answers[question], label)


def load_evouna(data_directory, name):
    """Yield (question, example) pairs from the EVOUNA subset `name`."""
    for row in json.loads((data_directory / f"evouna/{name}.json").read_bytes()):
        gold_answers = SEPARATOR.join(row["golden_answer"].split("/"))
        for system in SYSTEMS:
            response = row[f"answer_{system}"]
            label = row[f"judge_{system}"]
            if isinstance(label, bool) and response is not None:
                yield row["question"], build_example(row["question"], str(response), gold_answers, label)


def build_example(question, response, gold_answers, label):
    return {"input": question, "response": response, "expected_response": gold_answers, "label": label}


def load_begin_wow(data_directory):
    """Yield (passage, example) pairs from BEGIN's Wizard of Wikipedia test set."""
    for row in read_tsv_rows(data_directory / "begin-wow/begin_test_wow.tsv", quoting=csv.QUOTE_NONE):
        example = {"input": row["message"], "context": row["knowledge"], "response": row["response"]}
        yield row["knowledge"], {**example, "label": row["begin_label"] == "Fully attributable"}


def normalize_key(text):
    return re.sub(r"\W", "", text.casefold())


def assign_splits(keyed_examples):
    """Convert (key, example) pairs to (split name, example) pairs.

    BEGIN has many passages twice, once in lowercase. If either hashes to the tuning split, both go there.
    """
    tuning_keys = {
        normalize_key(key)
        for key, _ in keyed_examples
        if hashlib.sha256(f"{SEED}:{key}".encode()).digest()[0] < 128
    }
    return [
        ("tuning" if normalize_key(key) in tuning_keys else "held-out", example)
        for key, example in keyed_examples
    ]


def convert_datasets(data_directory, output_directory):
    """Write the tuning and held-out files of every data set to `output_directory`."""
    datasets = {
        "nq301": load_nq301(data_directory),
        "evouna-nq": load_evouna(data_directory, "NQ"),
        "evouna-tq": load_evouna(data_directory, "TQ"),
        "begin-wow": load_begin_wow(data_directory),
    }
    output_directory.mkdir(parents=True, exist_ok=True)
    for name, keyed_examples in datasets.items():
        lines_by_split = {"tuning": [], "held-out": []}
        for number, (split, example) in enumerate(assign_splits(list(keyed_examples)), start=1):
            lines_by_split[split].append(json.dumps({"id": f"{name}-{number}", **example}) + "\n")
        for split, lines in lines_by_split.items():
            (output_directory / f"{name}.{split}.jsonl").write_text("".join(lines), encoding="utf-8")
            print(f"{name}.{split}.jsonl: {len(lines)} examples")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_directory", metavar="DATA", type=Path)
    parser.add_argument("output_directory", metavar="OUT", type=Path)
    convert_datasets(**vars(parser.parse_args()))
