"""Iterators, Module, the cells for symbols, and the store."""

import os
import tempfile

import mxnet as mx
import numpy as np
from mxnet import nd, sym


def wave(*shape, phase=0):
    return nd.array(np.sin(phase + 1.7 * np.arange(np.prod(shape)) ** 1.1).reshape(shape))


class Waves(mx.init.Initializer):
    def _init_weight(self, name, array):
        array[:] = 0.5 * wave(*array.shape, phase=len(name))


def flat(*tables):
    return np.concatenate([x[k].asnumpy().ravel() for x in tables for k in sorted(x)])


def classifier():
    slow = sym.var("a_weight", lr_mult=0.3, wd_mult=2)
    hidden = sym.BatchNorm(
        sym.FullyConnected(sym.var("data"), slow, num_hidden=3, name="a"), name="n"
    )
    return sym.SoftmaxOutput(sym.FullyConnected(hidden, num_hidden=2, name="b"), name="softmax")


def case_iterators():
    def passes(batches):
        rows = []
        for _ in range(3):
            rows += [[*b.data[0].asnumpy(), b.pad] for b in batches] + [[-1] * 4]
            batches.reset()
        return np.float32(rows)

    rolling = mx.io.NDArrayIter(np.arange(7), None, 3, last_batch_handle="roll_over")
    named = mx.io.NDArrayIter({"z": wave(4, 2), "y": wave(4)}, [wave(4), wave(4, 1)], 2)
    np.random.seed(0)
    return {
        "shuffled": passes(mx.io.NDArrayIter(np.arange(7), None, 3, shuffle=True)),
        "rolling": passes(rolling),
        "resized": passes(mx.io.ResizeIter(mx.io.NDArrayIter(np.arange(4), np.arange(4), 3), 3)),
        "named": [f"{name} {shape}" for name, shape in named.provide_data + named.provide_label],
    }


def case_module_over_two_contexts():
    data, found = mx.io.NDArrayIter(wave(14, 3), wave(14) > 0, 6), {}
    for count in 1, 2:
        module = mx.mod.Module(classifier(), context=[mx.cpu(k) for k in range(count)])
        options = {"learning_rate": 0.3, "wd": 0.1, "momentum": 0.5}
        module.fit(data, data, num_epoch=2, initializer=Waves(), optimizer_params=options)
        args, auxs = module.get_params()
        # Gamma is fixed, and the original's store decays its own copy, which nothing reads.
        found[f"params{count}"] = flat({k: x for k, x in args.items() if k != "n_gamma"}, auxs)
        found[f"predicted{count}"] = module.predict(data).asnumpy()
        found[f"score{count}"] = np.float32(module.score(data, "ce")[0][1])
        data.reset()
    return found


def case_feed_forward():
    data = mx.io.NDArrayIter(wave(8, 3), wave(8) > 0, 4)
    model = mx.model.FeedForward.create(
        classifier(), data, num_epoch=2, initializer=Waves(), learning_rate=0.2
    )
    return {"params": flat(model.arg_params), "predicted": model.predict(wave(5, 3).asnumpy())}


def case_buckets():
    cells = mx.rnn.SequentialRNNCell()
    cells.add(mx.rnn.LSTMCell(2, prefix="one_"))
    cells.add(mx.rnn.ResidualCell(mx.rnn.GRUCell(2, prefix="two_")))

    def network(length):
        vectors = sym.Embedding(sym.var("data"), input_dim=5, output_dim=2)
        hidden = cells.unroll(length, vectors, merge_outputs=True)[0].reshape((-1, 2))
        labels = sym.var("softmax_label").reshape((-1,))
        out = sym.SoftmaxOutput(sym.FullyConnected(hidden, num_hidden=5), labels, name="softmax")
        return out, ["data"], ["softmax_label"]

    sentences, _ = mx.rnn.encode_sentences(["ab", "cab", "d", "dba"], invalid_label=0)
    data = mx.rnn.BucketSentenceIter(sentences, 2, [2, 3], invalid_label=0)
    module = mx.mod.BucketingModule(network, data.default_bucket_key)
    module.bind(data.provide_data, data.provide_label)
    module.init_params(Waves())
    module.init_optimizer(optimizer="adam", optimizer_params={"learning_rate": 0.1})
    for batch in sorted(data, key=lambda x: x.bucket_key) * 2:
        module.forward_backward(batch)
        module.update()
    args = module.get_params()[0]
    score = np.float32(module.score(data, mx.metric.Perplexity(0))[0][1])
    with tempfile.TemporaryDirectory() as folder:
        module.save_checkpoint(folder + "/m", 1)
        files, again = sorted(os.listdir(folder)), type(module).load(folder + "/m", 1, network, 3)
    again.bind(data.provide_data, data.provide_label)
    return {
        "params": flat(args),
        "names": sorted(cells.unpack_weights(args)) + sorted(cells.params._params) + files,
        "score": score,
        "loaded": flat(again.get_params()[0]),
    }


def case_time_comes_first_over_two_contexts():
    graph = sym.Activation(sym.var("data"), act_type="tanh", __layout__="TNC")
    module = mx.mod.Module(graph, label_names=None, context=[mx.cpu(0), mx.cpu(1)])
    module.bind([mx.io.DataDesc("data", (3, 4, 2), layout="TNC")], inputs_need_grad=True)
    module.init_params()
    module.forward(mx.io.DataBatch([wave(3, 4, 2)]))
    module.backward([wave(3, 4, 2, phase=1)])
    return {"y": module.get_outputs()[0].asnumpy(), "x": module.get_input_grads()[0].asnumpy()}


def case_cells_over_pictures():
    found = {}
    for kind in mx.rnn.ConvRNNCell, mx.rnn.ConvLSTMCell, mx.rnn.ConvGRUCell:
        cell = kind((1, 1, 4, 4), 2, h2h_dilate=(2, 1), i2h_stride=(2, 1))
        first = cell.begin_state(sym.var)
        graph = sym.Group(cell.unroll(2, [sym.var("a"), sym.var("b")], first)[0])
        shapes = {x.name: (1, *cell.state_shape[0][1:]) for x in first}
        bound = graph.simple_bind(mx.cpu(), a=(1, 1, 4, 4), b=(1, 1, 4, 4), **shapes)
        for name, x in bound.arg_dict.items():
            x[:] = wave(*x.shape, phase=len(name)) / 2
        found[kind.__name__] = bound.forward()[1].asnumpy()
        found[kind.__name__ + "_names"] = sorted(graph.list_arguments()) + graph.list_outputs()
    return found


def case_numbers_that_change_while_an_optimizer_runs():
    found = {}
    for name, option in ("sgd", "momentum"), ("adam", "beta1"), ("rmsprop", "gamma1"):
        optimizer = mx.optimizer.create(name, **{option: 0.5})
        update, w = mx.optimizer.get_updater(optimizer), wave(3)
        for k in range(5):
            setattr(optimizer, option, 0.5 + k / 10)
            optimizer.lr, optimizer.wd, optimizer.rescale_grad = 0.1 / (k + 1), k % 2 / 4, k + 1.0
            optimizer.clip_gradient = 0.7 if k == 3 else None
            update(0, wave(3, phase=k), w)
        found[name] = w.asnumpy()
    return found


def case_fused_cell_and_its_parts():
    fused, found = mx.rnn.FusedRNNCell(2, 2, "lstm", bidirectional=True, forget_bias=3), {}
    for name, cell in ("fused", fused), ("parts", fused.unfuse()):
        module = mx.mod.Module(
            cell.unroll(3, sym.var("data"), merge_outputs=True)[0], label_names=None
        )
        module.bind([("data", (2, 3, 1))], for_training=False)
        if cell is fused:
            module.init_params(Waves())
            gates = fused.unpack_weights(module.get_params()[0])
        else:
            module.set_params(cell.pack_weights(gates), {})
        found[name] = module.predict(wave(2, 3, 1)).asnumpy()
    return found


def case_store():
    store, out = mx.kv.create("local"), [nd.zeros(2), nd.zeros(2, mx.cpu(1))]
    store.init(["a", "b"], [wave(2), nd.ones(2)])
    store.push("a", [nd.ones(2), wave(2, phase=1).as_in_context(mx.cpu(1))])
    store.pull("a", out)
    total = out[1].asnumpy()
    store.set_optimizer(mx.optimizer.SGD(learning_rate=0.5))
    store.push("b", wave(2))
    store.pull("b", out)
    return {"total": total, "updated": out[0].asnumpy()}


def case_inputs_come_in_the_order_of_their_shapes():
    heads = [
        sym.LinearRegressionOutput(k * sym.var(x), name=x + "o") for k, x in enumerate("za", 1)
    ]
    data = mx.io.NDArrayIter(
        {"z": wave(4), "a": wave(4, phase=1)}, {"zo_label": nd.ones(4), "ao_label": wave(4)}, 4
    )
    module = mx.mod.Module(sym.Group(heads), ["z", "a"], ["zo_label", "ao_label"])
    module.bind(data.provide_data, data.provide_label, inputs_need_grad=True)
    module.init_params()
    module.forward_backward(data.next())
    slopes = [x.asnumpy() for x in module.get_input_grads()]
    error = mx.metric.MSE(output_names=["zo_output"], label_names=["zo_label"])
    return {"slopes": slopes, "error": np.float32(module.score(data, error)[0][1])}


def case_what_training_loops_reach_into():
    module = mx.mod.Module(classifier())
    module.bind([("data", (2, 3))], [("softmax_label", (2,))])
    module.init_params(Waves())
    module.forward(mx.io.DataBatch([wave(2, 3)], [nd.ones(2)]), is_train=False)
    return {"params": flat(module._arg_params), "y": module._exec_group.get_outputs()[0].asnumpy()}


def case_a_fused_sequence_stays_one_symbol():
    a, b, c = (mx.rnn.FusedRNNCell(2, prefix=x) for x in "abc")
    cells = [mx.rnn.DropoutCell(0.1), mx.rnn.BidirectionalCell(a, b), mx.rnn.ResidualCell(c)]
    return {"kinds": [type(cell.unroll(3, sym.var("x"))[0]).__name__ for cell in cells]}


def case_a_metric_is_read_once_an_epoch():
    class Counting(mx.metric.Accuracy):
        def get_global(self):
            reads.append(self.num_inst)
            return super().get_global()

    reads, data = [], mx.io.NDArrayIter(wave(4, 3), wave(4) > 0, 2)
    mx.mod.Module(classifier()).fit(data, eval_metric=Counting(), num_epoch=2)
    return {"reads": reads}


def case_prefetched_batches_are_described():
    batch = mx.io.PrefetchingIter(mx.io.NDArrayIter(wave(4, 3), wave(4), 2, layout="NT")).next()
    return {"described": [f"{x.name} {x.layout}" for x in batch.provide_data + batch.provide_label]}


def case_a_tolerance_of_zero():
    close = mx.test_utils.almost_equal
    return {"close": [close(np.ones(1), np.ones(1) + 1e-6, x, 1e-9) for x in (0, 1e-5)]}
