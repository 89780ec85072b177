"""Opens Hexwake's layers in QGIS without a screen, and prints what it finds. It takes a URL and a box."""

import os
import sys

from qgis.core import (
    QgsApplication,
    QgsMapRendererSequentialJob,
    QgsMapSettings,
    QgsRectangle,
    QgsVectorLayer,
    QgsVectorTileLayer,
)
from qgis.PyQt.QtCore import QSize

application = QgsApplication([], False)
application.initQgis()
url, box = sys.argv[1], QgsRectangle(*map(float, sys.argv[2:]))


def collection(name):
    return QgsVectorLayer(f"url='{url}/ogc' typename='{name}' pageSize='500'", name, "OAPIF")


def is_drawn(layer):
    settings = QgsMapSettings()
    settings.setLayers([layer])
    settings.setDestinationCrs(layer.crs())
    settings.setExtent(QgsRectangle(-345000, 7050000, -315000, 7080000))
    settings.setOutputSize(QSize(200, 200))
    job = QgsMapRendererSequentialJob(settings)
    job.start()
    job.waitForFinished()
    return not job.renderedImage().allGray()


events, latest = collection("events.bus"), collection("latest.bus")
tiles = QgsVectorTileLayer(f"type=xyz&zmin=0&zmax=24&url={url}/v1/tiles/{{z}}/{{x}}/{{y}}.mvt")
requests = [(events, []), (latest, []), (events, [box]), (events, ["bearing > 180"])]
counts = [len(list(layer.getFeatures(*request))) for layer, request in requests]
print(*counts, "drawn" if is_drawn(tiles) else "blank", flush=True)
# QGIS may crash while Python frees its objects.
os._exit(0)
