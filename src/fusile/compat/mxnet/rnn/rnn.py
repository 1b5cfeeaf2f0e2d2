"""Checkpoints that hold a weight for each gate, and so suit fused and ordinary cells alike."""

from typing import Any

from fusile.compat._common.arguments import listed
from fusile.compat.mxnet import callback, model


def save_rnn_checkpoint(
    cells: Any, prefix: str, epoch: int, symbol: Any, arg_params: Any, aux_params: Any
) -> None:
    for cell in listed(cells):
        arg_params = cell.unpack_weights(arg_params)
    model.save_checkpoint(prefix, epoch, symbol, arg_params, aux_params)


def load_rnn_checkpoint(cells: Any, prefix: str, epoch: int) -> Any:
    symbol, args, auxs = model.load_checkpoint(prefix, epoch)
    for cell in listed(cells):
        args = cell.pack_weights(args)
    return symbol, args, auxs


def do_rnn_checkpoint(cells: Any, prefix: str, period: int = 1) -> Any:
    return callback._every(period, lambda *state: save_rnn_checkpoint(cells, prefix, *state))
