import numpy as np
import pandas as pd
import pytest

from botorch_metakel import meta_learn, read_tasks
from botorch_metakel.errors import MetaKeLWarning
from tests.described import LIGANDS, history, ligand_table


def read(table, key="ligand"):
    return read_tasks(history(), descriptors={key: table})


def test_a_file_of_descriptors_reads_like_a_frame(tmp_path):
    table = ligand_table().assign(smiles=[f"C{i}P" for i in range(40)], kind=["aryl", "alkyl"] * 20)
    table.rename(index=str.lower).to_csv(tmp_path / "d.csv", sep=";", decimal=",")
    tasks = read_tasks(history(), descriptors={"Ligand": tmp_path / "d.csv"})
    found = tasks.descriptors["ligand"]
    assert np.allclose(found.iloc[:, :12], ligand_table()) and found.kind.iloc[0] == "aryl"
    assert "not descriptors, since most of their texts differ: smiles" in tasks.notes


def test_a_label_without_descriptors_is_named():

    with pytest.warns(MetaKeLWarning, match="No descriptors for the ligand 'L3'"):
        meta_learn(read(ligand_table().drop(index="L3")))


def test_a_table_without_the_labels_is_refused():

    with pytest.raises(ValueError, match="none of L0"):
        read(ligand_table().reset_index(drop=True))


def test_descriptors_of_a_number_are_refused():

    with pytest.raises(ValueError, match="neither the task nor"):
        read(ligand_table(), "T")


def test_two_different_rows_for_one_label_are_refused():

    with pytest.raises(ValueError, match="'L0' has two rows that differ"):
        read(pd.concat([ligand_table(), ligand_table(1)]))


def test_a_bad_cell_among_descriptors_is_located():

    table = ligand_table().astype(object)
    table.loc["L5", "cone angle"] = "wide"
    with pytest.raises(ValueError, match="row L5, column 'cone angle' holds 'wide'"):
        read(table)


def test_remarks_and_footnotes_describe_nothing(tmp_path):
    path = tmp_path / "ligands.csv"
    table = ligand_table().assign(Remarks="checked").rename_axis("ligand")
    path.write_text(table.to_csv() + "From the supplier's catalogue\n")
    tasks = read_tasks(history(), descriptors={"ligand": path})
    assert set(tasks.space["ligand"].choices) == set(LIGANDS)
    assert list(tasks.descriptors["ligand"]) == list(ligand_table())
    assert "not descriptors: Remarks" in str(tasks)
