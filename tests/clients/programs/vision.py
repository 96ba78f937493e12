"""insightface and ultralytics, on seeded models."""

import os
import pickle

import numpy as np
import onnx

IMAGE = np.random.default_rng(0).integers(0, 256, (120, 160, 3), np.uint8)


def save(path, text, **shapes):
    """A graph in ONNX's text form, with seeded weights of these shapes."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {text}')
    rng = np.random.default_rng(1)
    for name, shape in shapes.items():
        weight = rng.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    onnx.save(model, path)
    return str(path)


def detector(path):
    """SCRFD's interface: scores, boxes and key points of two anchors, at three strides."""
    outputs, nodes, shapes = [], [], {}
    for head, width in {"score": 1, "box": 4, "points": 10}.items():
        for stride in (8, 16, 32):
            name = f"{head}{stride}"
            outputs.append(f"float[?, {width}] {name}")
            shapes[f"w_{name}"] = (2 * width, 3, stride, stride)
            nodes.append(f"""
                conv_{name} = Conv<strides = [{stride}, {stride}]>(x, w_{name})
                last_{name} = Transpose<perm = [0, 2, 3, 1]>(conv_{name})
                shape_{name} = Constant<value_ints = [-1, {width}]>()
                rows_{name} = Reshape(last_{name}, shape_{name})
                {name} = Sigmoid(rows_{name})
            """)
    text = f"(float[1, 3, height, width] x) => ({', '.join(outputs)}) {{ {''.join(nodes)} }}"
    return save(path, text, **shapes)


def recogniser(path):
    text = """(float[n, 3, 112, 112] x) => (float[n, 16] embedding) {
        patches = Conv<strides = [8, 8]>(x, filters)
        active = PRelu(patches, slopes)
        flat = Flatten(active)
        embedding = Gemm<transB = 1>(flat, dense)
    }"""
    return save(path, text, filters=(4, 3, 8, 8), slopes=(4, 1, 1), dense=(16, 4 * 14 * 14))


def insightface(folder):
    from insightface.model_zoo import get_model

    detection = get_model(detector(folder / "detector.onnx"))
    detection.prepare(ctx_id=-1, input_size=(160, 128), det_thresh=0.7)
    boxes, points = detection.detect(IMAGE)
    recognition = get_model(recogniser(folder / "recogniser.onnx"))
    recognition.prepare(ctx_id=-1)
    return {
        "boxes": boxes,
        "points": points,
        "embeddings": recognition.get_feat([IMAGE, IMAGE[::-1]]),
        "unpickled": pickle.loads(pickle.dumps(recognition)).get_feat(IMAGE),
    }


def ultralytics(folder):
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(folder))
    os.chdir(folder)
    import torch
    from ultralytics import YOLO

    torch.manual_seed(0)
    source = YOLO("yolo26n.yaml")
    # Without statistics that fit its weights, a deep network gives the same for any image.
    for module in source.model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
            torch.nn.init.constant_(module.weight, 0.3)
        elif isinstance(module, torch.nn.Conv2d) and module.bias is not None:
            module.bias.data.clamp_(min=0)  # the prior against every class would hide the rest
    with torch.no_grad():
        source.model.train()(torch.rand(8, 3, 96, 96))
    results = {}
    for name, half in {"float": False, "half": True}.items():
        path = source.export(format="onnx", imgsz=96, half=half, nms=False)
        types = {weight.data_type for weight in onnx.load(path).graph.initializer}
        assert (onnx.TensorProto.FLOAT16 in types) == half
        (found,) = YOLO(path, task="detect").predict(IMAGE, imgsz=96, conf=0, max_det=5)
        results[name] = found.boxes.data
    return results
