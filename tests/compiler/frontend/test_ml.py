"""The operators of `ai.onnx.ml`, compared with ONNX Runtime."""

from functools import partial

import numpy as np
import pytest
from onnx import helper, numpy_helper

import tunewell
from tests.dynamic_models import Dynamic, every, ints
from tests.onnx_graphs import normal
from tunewell import Error

TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
MODES = [f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
EDGES = [-np.inf, -1, -1e-45, -0.0, 0, 1e-45, 0.5, np.nextafter(np.float32(0.5), 1), 1, np.inf]


class Learned(Dynamic):
    """`m.ml("Scaler", x)` adds a node of that domain."""

    def __init__(self, version=3):
        super().__init__(domains={"ai.onnx.ml": version})

    def ml(self, op_type, *args, **attrs):
        return self.__getattr__(op_type)(*args, domain="ai.onnx.ml", **attrs)


def floats(*shape, seed=None):
    return normal(*shape, seed=seed).ravel().tolist()


def flat(lists):
    return [name for each in lists for name in each]


def trees(prefix, targets, count=11, modes=MODES, weigh=None, seed=0):
    """The attributes of random trees over four features, whose thresholds are `EDGES`."""
    rng, nodes, weights = np.random.default_rng(seed), [], []

    def grow(tree, own, depth):
        own.append(node := [tree, len(own), "LEAF", 0, 0.0, 0, 0, 0])
        if depth and rng.random() < 0.8:
            test = rng.choice(modes), rng.integers(4), rng.choice(EDGES), rng.integers(2)
            node[2:] = *(x.item() for x in test), *(grow(tree, own, depth - 1) for _ in range(2))
        else:
            chosen = [target for target in targets if len(targets) < 2 or rng.random() < 0.7]
            weights.extend([tree, node[1], n, (weigh or rng.normal)()] for n in chosen)
        return node[1]

    for tree in range(count):
        grow(tree, own := [], 5)
        nodes += own
    names = "treeids nodeids modes featureids values missing_value_tracks_true"
    names = [f"nodes_{name}" for name in (*names.split(), "truenodeids", "falsenodeids")]
    names += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    columns = *zip(*nodes, strict=True), *zip(*weights, strict=True)
    return dict(zip(names, map(list, columns), strict=True))


def edge_rows(count, dtype="float32"):
    values = np.array([*EDGES, np.nan], "float32").astype(dtype)
    return {"x0": np.random.default_rng(count).choice(values, (count, 4))}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_trees_take_every_test_exactly(dtype):
    m = Learned()
    regress = partial(m.ml, "TreeEnsembleRegressor", m.input("n", 4, dtype=dtype), n_targets=3)
    forest = trees("target", range(3))
    outputs = [regress(**forest, aggregate_function=name) for name in ("AVERAGE", "MIN", "MAX")]
    outputs += [regress(**forest, base_values=floats(3), post_transform=t) for t in TRANSFORMS]
    outputs.append(regress(**trees("target", range(3), 3, MODES[:1])))
    m.check(outputs, [edge_rows(count, dtype) for count in (1, 64, 700)])


def test_trees_classify():
    m, rng = Learned(), np.random.default_rng(0)
    classify = partial(m.ml, "TreeEnsembleClassifier", m.input("n", 4), outputs=2)
    several = partial(classify, classlabels_int64s=[7, -2, 40], **trees("class", range(3)))
    two = partial(classify, classlabels_int64s=[0, 1])
    chances = trees("class", [0], weigh=lambda: rng.random() / 11)
    outputs = [several(post_transform=name) for name in TRANSFORMS]
    outputs += [several(base_values=floats(3)), two(**chances)]
    outputs.append(two(**chances, post_transform="LOGISTIC"))
    for name in "NONE", "LOGISTIC":
        margins = partial(two, **trees("class", [0]), post_transform=name)
        outputs += [margins(), margins(base_values=[0.3])]
    m.check(flat(outputs), [edge_rows(300)])
    with pytest.raises(Error, match="runtimes differ"):
        m.compile(two(**trees("class", range(2))))


def test_the_newer_ensemble_tests_for_membership():
    m, tensor = Learned(5), lambda values, dtype: numpy_helper.from_array(np.array(values, dtype))
    result = m.ml(
        "TreeEnsemble",
        m.input("n", 4),
        n_targets=2,
        tree_roots=[0],
        nodes_modes=tensor([0, 6, 6], "uint8"),
        nodes_featureids=[0, 1, 2],
        nodes_splits=tensor([0.5, 0, 0], "float32"),
        nodes_truenodeids=[1, 0, 2],
        nodes_trueleafs=[0, 1, 1],
        nodes_falsenodeids=[2, 1, 3],
        nodes_falseleafs=[0, 1, 1],
        membership_values=tensor([1, 0, 3, np.nan, 1, np.nan], "float32"),
        leaf_targetids=[0, 1, 0, 1],
        leaf_weights=tensor([1, 10, 100, 1000], "float32"),
    )
    m.check(result, [{"x0": np.random.default_rng(0).integers(4, size=(200, 4))}])


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("nodes_truenodeids", 0, "cycle"),
        ("nodes_falsenodeids", 999, "a node that does not exist"),
        ("nodes_featureids", -1, "a feature that does not exist"),
        ("nodes_featureids", 4, "features|range"),
        ("target_ids", 1, "a target that does not exist"),
    ],
)
def test_a_damaged_forest_is_refused(name, value, cause):
    m, forest = Learned(), trees("target", [0], 1)
    forest[name][0] = value
    with pytest.raises(Error, match=cause):
        result = m.ml("TreeEnsembleRegressor", m.input(1, 4), n_targets=1, **forest)
        m.compile(result).run(m.feeds())


def test_linear_models():
    m = Learned()
    x, outputs = m.input("n", 5), []
    for transform, rows in (each.values() for each in every(t=TRANSFORMS, rows=(1, 2, 3))):
        own = {"coefficients": floats(rows, 5), "intercepts": floats(rows)}
        own["post_transform"] = transform
        labels = [4, 9, 2][: max(rows, 2)]
        outputs += m.ml("LinearClassifier", x, classlabels_ints=labels, outputs=2, **own)
        outputs.append(m.ml("LinearRegressor", x, targets=rows, **own))
    m.check(outputs, [{"n": 1}, {"n": 50}])


def test_probit():
    m = Learned()
    own = {"coefficients": [1.0, 0.5], "targets": 2, "post_transform": "PROBIT"}
    chances = np.linspace(0.02, 0.4, 9)[:, None]
    m.check(m.ml("LinearRegressor", m.input("n", 1), **own), [{"x0": chances}])


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
def test_support_vector_machines(kernel):
    m = Learned()
    x = m.input("n", 3)
    shared = {"kernel_type": kernel, "kernel_params": [0.3, 0.5, 2.0]}
    shared["support_vectors"] = floats(6, 3)
    regress = partial(m.ml, "SVMRegressor", x, n_supports=6, coefficients=floats(6), rho=[0.2])
    outputs = [regress(**shared), regress(one_class=1, **shared)]
    for counts in [2, 4], [1, 3, 2]:
        pairs = len(counts) * (len(counts) - 1) // 2
        classify = partial(
            m.ml,
            "SVMClassifier",
            x,
            classlabels_ints=[5, 3, 8][: len(counts)],
            vectors_per_class=counts,
            coefficients=floats(len(counts) - 1, 6),
            rho=floats(pairs),
            outputs=2,
            **shared,
        )
        outputs += classify(prob_a=[-1.3] * pairs, prob_b=[0.1] * pairs)
        outputs += flat(classify(post_transform=name) for name in TRANSFORMS[:3])
    m.check(outputs, [{"n": 40}])


def test_features():
    m = Learned()
    x, codes = m.input("n", 3), m.input("n", 2, dtype="int64")
    filled = m.ml("Imputer", x, imputed_value_floats=floats(3), replaced_value_float=np.nan)
    outputs = [
        m.ml("Scaler", filled, offset=floats(3), scale=floats(3, seed=1)),
        m.ml("Scaler", codes, offset=[1.0], scale=[0.5]),
        m.ml("Binarizer", filled, threshold=0.5),
        m.ml("Imputer", codes, imputed_value_int64s=[9], replaced_value_int64=2),
        *(m.ml("Normalizer", filled, norm=norm) for norm in ("MAX", "L1", "L2")),
        m.ml("Normalizer", x, norm="MAX"),
        m.ml("ArrayFeatureExtractor", filled, ints(2, 0, 2)),
        m.ml("FeatureVectorizer", filled, filled, inputdimensions=[2, 4]),
        m.ml("OneHotEncoder", codes, cats_int64s=[2, 7, 0]),
        m.ml("LabelEncoder", codes, keys_int64s=[7, 2], values_floats=[0.5, 3.0]),
        m.ml("LabelEncoder", x, keys_floats=[0.5, -2.0], values_int64s=[4, 5], default_int64=8),
    ]
    rows = [[0.5, np.nan, -2], [0, 0, 0], [-1, -3, -2], [np.nan, 4, 1]]
    m.check(outputs, [{"x0": rows, "x1": [[2, 7], [0, 1], [7, 7], [-3, 2]]}])


def test_an_unknown_category_fails_the_run_if_the_model_says_so():
    m = Learned()
    hot = m.ml("OneHotEncoder", m.input("n", dtype="int64"), cats_int64s=[2, 7], zeros=0)
    program = m.check(hot, [{"x0": [7, 2]}])
    with pytest.raises(Error, match="range"):
        program.run({"x0": ints(3)})


@pytest.mark.parametrize("keys", [["cat", "dög", ""], [3, 1, 2]])
def test_labels_and_maps_reach_the_outputs(keys, tmp_path):
    m, kind = Learned(), "strings" if "cat" in keys else "ints"
    own = {"coefficients": floats(3, 5), "intercepts": floats(3), f"classlabels_{kind}": keys}
    label, scores = m.ml("LinearClassifier", m.input("n", 5), outputs=2, **own)
    maps = m.ml("ZipMap", scores, **{f"classlabels_{kind.replace('ints', 'int64s')}": keys})
    names = m.ml("ArrayFeatureExtractor", np.array(keys), m.ArgMax(scores, axis=1))
    outputs = [m.Identity(label), maps, m.Reshape(names, ints(-1))]
    m.compile(outputs).save(tmp_path / "m.tw")
    feeds = m.feeds(n=4)
    got = list(tunewell.load(tmp_path / "m.tw").run(feeds).values())
    want = m.session(outputs).run(None, feeds)
    for n in 0, 2:
        np.testing.assert_array_equal(got[n], want[n], strict=True)
    assert got[1] == [pytest.approx(row, abs=1e-5) for row in want[1]]


def test_strings_are_only_results():
    m = Learned()
    names = m.ml("LabelEncoder", m.input(2, dtype="int64"), keys_int64s=[1], values_strings=["a"])
    assert m.compile(names).run({"x0": ints(1, 2)})[names].tolist() == ["a", "_Unused"]
    with pytest.raises(Error, match="holds strings"):
        m.compile(m.Equal(names, names))
    with pytest.raises(Error, match="holds strings"):
        m.compile(m.Cast(names, to=helper.TensorProto.FLOAT))


def test_a_forest_tunes(tmp_path):
    m = Learned()
    result = m.ml("TreeEnsembleRegressor", m.input("n", 4), n_targets=1, **trees("target", [0]))
    options = {"db": tmp_path / "db", "dims": {"n": [16]}, "threads": 2}
    tunewell.tune(m.build(result), trials=8, **options)
    m.check(result, [edge_rows(99)], **options)
