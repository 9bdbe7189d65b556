from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from protocol.errors import InputError
from sonomesh.files.microphone_table import read_layout, read_microphones

POSITIONS = [[0.5, 1.25, 2], [3, 4.5, 1]]
SAME_TABLE = {
    "plain": "id,x,y,z\na,0.5,1.25,2\nb,3,4.5,1\n",
    "semicolons": "sep=;\r\nid;x;y;z\r\na;0,5;1,25;2\r\nb;3;4,5;1",
    "tabs": "id\tx\ty\tz\ra\t0,5\t1,25\t2\rb\t3\t4,5\t1\r",
    "aligned": "id  x    y     z\n a  .5   1.25  2.\n b  3    4.5   1e0\n",
    "markdown": "| id | x | y | z |\n|--|--|--|--|\n| a | 0.5 | 1.25 | 2 |\n| b | 3 | 4.5 | 1 |",
    "spaces and case": " ID , X , Y , Z \n a , 0.5,\xa01.25 ,2\nb, 3, 4.5, 1\n",
    "title and empty rows": "Lab 2, May,,\n,,,\nid,x,y,z,\n\na,0.5,1.25,2,\n,,,\nb,3,4.5,1,\n",
    "other columns": 'z,note,Mic ID,y,x\n2,"by the door, left",a,1.25,0.5\n1,,b,4.5,3\n',
    "quoted": '"id","x","y","z"\n"a","0,5","1,25","2"\n"b","3","4,5","1"\n',
    "units in the header": "name,x (m),Y in cm,pos_z [mm]\na,0.5,125,2000\nb,3,450,1000\n",
    "units in a row": "id,x,y,z\n,cm,cm,(m)\na,50,125,2\nb,300,450,1\n",
    "units in the cells": "id,x,y,z\na,50 cm,1.25m,2\nb,3 m,4.5,1\n",
    "notes": "id,x,y,z\na,0.5,1.25,2\n#c,1,1,1\nb,3,4.5,1\nTotal,3.5,5.75,3\nMeasured on 3 May\n",
    "sorted away from its channels": "id,channel,x,y,z\nb,10,3,4.5,1\na,9,0.5,1.25,2\n",
}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("table") / "mics.csv"


@pytest.mark.parametrize("form", SAME_TABLE)
def test_every_form_gives_the_same_table(path, form):
    path.write_bytes(SAME_TABLE[form].encode())
    names, positions = read_microphones(path)
    assert names == ("a", "b")
    np.testing.assert_allclose(positions, POSITIONS)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_the_encodings_of_spreadsheets(path, encoding):
    path.write_text("id,x,y,z\nTür,0.5,1.25,2\nKüche,3,4.5,1\n", encoding)
    assert read_microphones(path)[0] == ("Tür", "Küche")


def test_rows_without_ids_are_numbered(path):
    path.write_text("x,y,z\n1,2,3\n4,5,6\n")
    assert read_microphones(path)[0] == ("mic1", "mic2")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("id,x,y,z\n", "no microphones"),
        ("a,1,2,3\n", "no header"),
        ("id,x,y\na,1,2\n", "no header"),
        ("id,x,y,z,X\na,1,2,3,4\n", "line 1: .* two columns"),
        ("place,x,y,z\na,1,2,3\n", "headed id"),
        ("id,x,y,z\na,0,5,1,25,2\n", "line 2 has more values .* semicolons"),
        ("id,x,y,z\n\na,1,NaN,3\n", "line 3: y is 'NaN'"),
        ("id,x,y,z\na,1,2\n", "line 2: z is empty"),
        ("id,x,y,z\na,1,2,3\nb 1 2 3\n", "line 3: x is empty"),
        ("id,x,y,z\n,1,2,3\n", "line 2 has no id"),
        ("id;x (mm);y;z\na;1.250;2;3\n", "decimals or thousands"),
        ("id,x,y,z\na,1,2,3\n", "Too few microphones"),
    ],
)
def test_a_fault_names_the_file_and_the_cause(path, text, cause):
    path.write_text(text)
    with pytest.raises(InputError, match=cause) as caught:
        read_layout(path)
    assert str(path) in str(caught.value)


@given(st.binary(max_size=60) | st.text('1.,;-e"#m \n\t', max_size=60).map(str.encode))
def test_rubbish_is_read_or_refused_but_never_crashes(path, rubbish):
    path.write_bytes(b"id,x,y,z\n" + rubbish)
    with suppress(InputError):
        assert read_microphones(path)[1].shape[1] == 3
