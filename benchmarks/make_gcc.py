"""Measure the compiler flags that ship in `botorch_metakel/datasets`. Needs gcc and binutils.

python -m benchmarks.make_gcc FOLDER_OF_LUAS_SOURCE
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from tqdm import tqdm

FOLDER = Path(__file__).parents[1] / "botorch_metakel" / "datasets"
SETTINGS = 150
FILES = "lbaselib ldo ldump lfunc llex lobject lstring ltable ltablib ltm"
FLAGS = """align-functions align-jumps align-loops caller-saves code-hoisting
combine-stack-adjustments compare-elim cprop-registers crossjumping cse-follow-jumps dce dse
early-inlining expensive-optimizations forward-propagate gcse guess-branch-probability
hoist-adjacent-loads if-conversion if-conversion2 inline-functions inline-functions-called-once
inline-small-functions ipa-cp ipa-icf ipa-pure-const ipa-ra ipa-sra ivopts jump-tables
move-loop-invariants omit-frame-pointer optimize-sibling-calls partial-inlining peephole2
reorder-blocks rerun-cse-after-loop schedule-insns2 shrink-wrap ssa-phiopt store-merging
strict-aliasing thread-jumps tree-ccp tree-ch tree-coalesce-vars tree-copy-prop tree-dce
tree-dominator-opts tree-dse tree-forwprop tree-fre tree-loop-optimize tree-pre tree-sink tree-sra
tree-tail-merge tree-ter tree-vrp unroll-loops"""


def code_size(source, setting, output):
    """The bytes of machine code at -O2, with each flag switched on or off."""
    flags = [f"-f{flag}" if is_on else f"-fno-{flag}" for flag, is_on in setting.items()]
    subprocess.run(["gcc", "-O2", *flags, "-c", source, "-o", output], check=True)
    sections = subprocess.check_output(["size", "-A", output], text=True).splitlines()
    return sum(int(line.split()[1]) for line in sections if line.startswith(".text"))


def main(sources):
    rng = np.random.default_rng(0)
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in tqdm(FILES.split()):
            for _ in range(SETTINGS):
                setting = {flag: int(rng.integers(2)) for flag in FLAGS.split()}
                size = code_size(sources / f"{name}.c", setting, Path(scratch, "code.o"))
                rows.append({"task": f"{name}.c", **setting, "bytes": size})
    pd.DataFrame(rows).to_csv(FOLDER / "gcc.csv", index=False)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
