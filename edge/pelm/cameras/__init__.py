"""Cameras, through OpenCV or Picamera2. Each gives RGB frames that were taken after they were asked for."""

from pelm.cameras.camera import Camera, camera_number, parse_cameras
from pelm.cameras.feed import CameraError

__all__ = ["Camera", "CameraError", "camera_number", "parse_cameras"]
