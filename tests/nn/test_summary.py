from xml.etree import ElementTree

import nn
from engine import Value, tanh, values


class Own(nn.Module):
    def __init__(self, **attributes):
        vars(self).update(attributes)


def cells(model):
    table = ElementTree.fromstring(model._repr_html_())
    return [[cell.text or "" for cell in row] for row in table.iter("tr")]


def test_a_printed_model_is_a_table():
    assert str(nn.MLP(100, [10, 1])).splitlines() == [
        "MLP        kind                    parameters",
        "---------  ----------------------  ----------",
        "layers[0]  Layer(100 -> 10, relu)       1,010",
        "layers[1]  Layer(10 -> 1, none)            11",
        "---------  ----------------------  ----------",
        "total                                   1,021",
    ]


def test_a_users_module_lists_its_arrays_modules_and_functions():
    model = Own(W=values([[1, 2, 3]] * 2), gain=Value(1), head=nn.Neuron(3), f=tanh, note="hi")
    assert cells(model)[1:] == [
        ["W", "2 × 3 Values", "6"],
        ["gain", "Value", "1"],
        ["head", "Neuron(3, relu)", "4"],
        ["f", "tanh", "0"],
        ["total", "", "11"],
    ]


def test_long_tables_are_folded():
    assert cells(nn.Layer(2, 50))[1] == ["neurons[0] to neurons[49]", "50 × Neuron(2, relu)", "150"]
    rows = cells(Own(**{f"w{k}": Value(k) for k in range(100)}))
    assert rows[-2:] == [["71 more", "", ""], ["total", "", "100"]]


def test_names_stay_text_in_html():
    assert cells(Own(table={"</td><b>&": Value(1)}))[1][0] == "table['</td><b>&']"


def test_a_users_own_repr_is_what_prints():
    class Named(nn.MLP):
        def __repr__(self):
            return "my model"

    assert str(Named(1, [1])) == "my model"


def test_an_empty_or_cyclic_model_prints():
    model = Own()
    model.me = model
    assert str(model).split()[-2:] == ["total", "0"]
