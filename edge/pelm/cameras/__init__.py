"""Cameras, through OpenCV or Picamera2. A camera gives RGB frames that were taken after they were asked for."""

from pelm.cameras.camera import Camera, camera_number, parse_cameras, read_camera_file
from pelm.cameras.feed import CameraError
from pelm.cameras.shots import Cameras, DeviceCamera, as_camera, camera_of

__all__ = [
    "Camera",
    "CameraError",
    "Cameras",
    "DeviceCamera",
    "as_camera",
    "camera_number",
    "camera_of",
    "parse_cameras",
    "read_camera_file",
]
