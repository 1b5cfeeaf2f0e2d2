"""Pictures: their files, the iterators over those, and what is done to them."""

import os
import tempfile

import mxnet as mx
import numpy as np
from mxnet import image, nd, recordio
from mxnet.gluon.data.vision import transforms


def picture(height, width, phase=0):
    """Smooth, and far from 0 and 255."""
    y, x, c = np.ogrid[:height, :width, :3]
    return np.uint8(128 + 50 * np.sin(phase + y / 4 + c) + 50 * np.cos(x / 5 - 2 * c))


def batches(folder, **options):
    path = os.path.join(folder, "a.rec")
    file = recordio.MXRecordIO(path, "w")
    for k in range(3):
        file.write(recordio.pack_img((0, k, k, 0), picture(14, 16, k), 1, ".png"))
    file.close()
    return mx.io.ImageRecordIter(path_imgrec=path, data_shape=(3, 4, 6), batch_size=2, **options)


def first(**options):
    with tempfile.TemporaryDirectory() as folder:
        return batches(folder, **options).next().data[0].asnumpy()


def case_records():
    with tempfile.TemporaryDirectory() as folder:
        source = batches(folder, max_random_area=1, min_crop_size=-1, min_aspect_ratio=None)
        labels = [[*x.label[0].asnumpy(), x.pad] for x in source]
    return {
        "labels": np.float32(labels),
        "normalised": first(mean_r=100, mean_b=3, std_g=2, scale=0.5, mirror=True),
        "padded": first(resize=3, pad=2, fill_value=7),
        "cut": first(min_crop_size=8, max_crop_size=8),
        "bytes": first(dtype="uint8"),
    }


def case_a_mean_picture():
    with tempfile.TemporaryDirectory() as folder:
        nd.save(path := folder + "/mean.bin", {"mean_img": nd.arange(72).reshape(3, 4, 6)})
        return {"centred": batches(folder, mean_img=path, scale=2).next().data[0].asnumpy()}


def case_warps():
    """The original's positions are rounded to a 32nd of a pixel, and its bytes rounded anew."""
    return {
        "turned": first(rotate=30),
        "zoomed": first(min_random_scale=1.5, max_random_scale=1.5, max_img_size=12),
        "stretched": first(min_aspect_ratio=1.5, max_aspect_ratio=1.5, rotate=100),
    }


case_warps.tol = 0.01


def case_rotation():
    x = transforms.ToTensor()(nd.array(picture(5, 8), dtype="uint8"))
    np.random.seed(0)
    found = {
        "plain": transforms.Rotate(-25)(x),
        "inwards": image.imrotate(x, 40, zoom_in=True),
        "outwards": image.imrotate(nd.stack(x, x), nd.array([10, 120]), zoom_out=True),
        "random": transforms.RandomRotation((-30, 30))(x),
    }
    return {name: y.asnumpy() for name, y in found.items()}


def case_sizes():
    x = nd.array(picture(9, 12), dtype="uint8")
    found = {
        "linear": image.imresize(x, 5, 7),
        "nearest": image.resize_short(x, 6, 0),
        "centre": image.center_crop(x, (4, 3))[0],
        "fixed": image.fixed_crop(x, 2, 1, 6, 4, (3, 2), 1),
        "normalised": image.color_normalize(x[:2].astype("float32"), nd.array([1, 2, 3]), 2),
        "composed": transforms.Compose(
            [transforms.Resize(6), transforms.ToTensor(), transforms.Normalize(0.5, (1, 2, 3))]
        )(x),
    }
    return {name: y.asnumpy() for name, y in found.items()}


def case_indices_and_parts():
    class Brighter(image.ImageIter):
        def postprocess_data(self, datum):
            return super().postprocess_data(datum) + 1

    with tempfile.TemporaryDirectory() as folder:
        index, path = folder + "/a.idx", folder + "/a.rec"
        file = recordio.MXIndexedRecordIO(index, path, "w")
        for k in range(5):
            file.write_idx(k + 10, recordio.pack_img((0, k, k, 0), picture(2, 2, k), 1, ".png"))
        file.close()
        with open(index, "w") as some:
            some.writelines(f"{k}\t{file.idx[k]}\n" for k in (13, 11, 10))
        chosen = Brighter(2, (3, 2, 2), path_imgrec=path, path_imgidx=index)
        found = {"data": chosen.next().data[0].asnumpy(), "next": chosen.next_sample()[0]}
        options = {"path_imgrec": path, "data_shape": (3, 2, 2), "batch_size": 1, "num_parts": 2}
        for k in range(2):
            part = mx.io.ImageRecordUInt8Iter(part_index=k, **options)
            found[f"part{k}"] = [x.data[0].asnumpy() for x in part]
    return found


def case_traced_transforms():
    steps = mx.gluon.nn.HybridSequential()
    steps.add(transforms.CropResize(1, 2, 8, 6, (4, 4), 1), transforms.Resize((3, 2)))
    steps.hybridize()
    stripes = nd.array(np.arange(48).reshape(4, 4, 3) % 2 * 255, dtype="uint8")
    return {
        "small": steps(nd.array(picture(9, 12))).asnumpy(),
        "saturated": nd.image.resize(stripes, (12, 4), interp=2).asnumpy()[0, :2],
    }
