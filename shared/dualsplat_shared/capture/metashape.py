"""The cameras.xml that Agisoft Metashape exports."""

from collections import Counter
from dataclasses import replace
from xml.etree.ElementTree import Element

import numpy as np

from dualsplat_shared.arrays import Floats
from dualsplat_shared.capture.camera import Intrinsics
from dualsplat_shared.capture.lens import Lens
from dualsplat_shared.capture.limits import MAX_PHOTOS
from dualsplat_shared.capture.model import (
    FormatError,
    Model,
    check_count,
    checked_intrinsics,
    make_camera,
    unknown_lens,
)

FISHEYE_LENSES = ("fisheye", "equidistant_fisheye")


def read_models(document: Element) -> dict[str, Model]:
    """One model for each component of each chunk: they have no frame in common."""
    models = {}
    for number, chunk in enumerate(document.iter("chunk"), 1):
        listed = chunk.findall("cameras//camera")
        check_count(len(listed), MAX_PHOTOS, "photos")
        names, components = _names(chunk, listed), dict[str, list[Element]]()
        for camera in listed:
            if camera.find("transform") is not None and camera.get("enabled") not in ("false", "0"):
                components.setdefault(camera.get("component_id", "0"), []).append(camera)
        sensors = {sensor.get("id"): sensor for sensor in chunk.findall("sensors/sensor")}
        frames = {part.get("id"): part.find("transform") for part in chunk.findall("components/component")}
        unaligned = len(listed) - sum(map(len, components.values()))
        for component, members in components.items():
            frame = frames.get(component)
            world, cameras = _similarity(chunk.find("transform") if frame is None else frame), []
            for camera in members:
                if camera.get("sensor_id") not in sensors:
                    raise FormatError(f"it lacks sensor {camera.get('sensor_id')}, which {names[camera]} uses")
                pose = world @ _numbers(camera, "transform").reshape(4, 4)
                intrinsics = _intrinsics(sensors[camera.get("sensor_id")])
                cameras.append(make_camera(names[camera], intrinsics, pose[:3, :3], pose[:3, 3]))
            models[f"chunk {number} component {component}"] = Model(cameras, unaligned=unaligned)
    if not models:
        count = len(document.findall(".//cameras//camera"))
        if not count:
            raise FormatError("it lists no cameras. In Metashape, use File > Export > Export Cameras")
        raise FormatError(f"none of its {count} cameras is aligned. Run Workflow > Align Photos, and export them again")
    return models


def _names(chunk: Element, cameras: list[Element]) -> dict[Element, str]:
    """A label is a file's name without its folder. Where two are equal, their groups stand for the folders."""
    names = {camera: camera.attrib["label"] for camera in cameras}
    uses = Counter(names.values())
    for group in chunk.findall("cameras/group"):
        for camera in group.iter("camera"):
            if uses[names[camera]] > 1:
                names[camera] = f"{group.get('label')}/{names[camera]}"
    return names


def _numbers(parent: Element, tag: str, default: str = "") -> Floats:
    return np.array(parent.findtext(tag, default).split(), float)


def _similarity(transform: Element | None) -> Floats:
    """[4, 4] from the solver's own frame to the project's, which is geocentric when it is georeferenced."""
    matrix = np.eye(4)
    if transform is not None:
        rotation = _numbers(transform, "rotation", "1 0 0 0 1 0 0 0 1").reshape(3, 3)
        matrix[:3, :3] = rotation * _numbers(transform, "scale", "1")
        matrix[:3, 3] = _numbers(transform, "translation", "0 0 0")
    return matrix


def _intrinsics(sensor: Element) -> Intrinsics:
    kind = sensor.get("type", "frame")
    if kind not in ("frame", *FISHEYE_LENSES):
        raise unknown_lens(kind, "Give the photos without this file to have their cameras solved")
    calibrations = sorted(sensor.findall("calibration"), key=lambda found: found.get("class") != "adjusted")
    if not calibrations or calibrations[0].find("f") is None:
        raise FormatError(f"the sensor {sensor.get('label')} has no calibration")
    f, cx, cy, b1, b2, k1, k2, k3, k4, p1, p2, p3, p4 = (
        float(calibrations[0].findtext(term, "0"))
        for term in ("f", "cx", "cy", "b1", "b2", "k1", "k2", "k3", "k4", "p1", "p2", "p3", "p4")
    )
    if p3 or p4:
        raise unknown_lens("with p3 and p4", "Optimize the cameras without those two")
    size = [*calibrations[0].findall("resolution"), *sensor.findall("resolution")][0].attrib
    width, height = float(size["width"]), float(size["height"])
    lens = Lens.polynomial(k1, k2, k3, k4, p2, p1, fisheye=kind in FISHEYE_LENSES)  # its p1 is OpenCV's p2
    return checked_intrinsics(
        width, height, f + b1, f, width / 2 + cx, height / 2 + cy, replace(lens, skew=b2 / (f + b1))
    )
