import base64
import hashlib
import io
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image
from sklearn import metrics

from pelm import Learner
from pelm_host.evaluation.classify import sections
from pelm_host.evaluation.report import write_report
from tests.helpers import clusters, need, pairs
from tests.host.running import run

NASTY = '"><script>document.title="run"</script>'


@pytest.mark.filterwarnings("ignore:y_pred contains")
def test_figures_match_scikit_learn(tmp_path):
    x, y = clusters(400, classes=5, seed=1, noise=2)
    x, y = x[np.arange(400) % 15 != 0], np.array(y)[np.arange(400) % 15 != 0]
    with Learner.create(tmp_path, dim=24, hidden=16) as learner:
        learner.learn([pair for pair in pairs(60, classes=5, noise=2) if pair[1] < "c3"])
        figures = vars(learner.evaluate([(np.zeros(24), "c1"), *zip(x, y, strict=True)]))
        answers = learner.predict(x)
    known, best, accepted = y < "c3", np.array([a.best for a in answers]), np.array([bool(a.label) for a in answers])
    assert 0.5 < figures["accuracy"] == metrics.accuracy_score(y[known], best[known]) < 1
    assert figures["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(y[known], best[known]))
    assert figures["auroc"] == pytest.approx(metrics.roc_auc_score(known, [a.score for a in answers]))
    assert figures["known_accepted"] == pytest.approx(accepted[known].mean())
    assert figures["unknown_rejected"] == pytest.approx(1 - accepted[~known].mean())
    assert figures["accepted_and_right"] == pytest.approx((accepted & (best == y))[known].mean())
    assert len(figures["failed"]) == 1


@pytest.mark.parametrize(("fit", "sees_the_edge"), [("crop", False), ("pad", True)])
def test_the_report_shows_pictures_as_the_backbone_saw_them(tmp_path, tiny_backbone, photos, fit, sees_the_edge):
    wide = Image.new("RGB", (900, 224), "white")
    wide.paste(Image.open(photos / "red" / "0.jpg").resize((700, 224)), (100, 0))
    (tmp_path / "data" / "blue").mkdir(parents=True)
    wide.save(tmp_path / "data" / "blue" / "wide.png")
    with Learner.create(tmp_path / "store", tiny_backbone, hidden=8, fit=fit) as learner:
        learner.enroll("red", wide)
        learner.enroll("blue", photos / "blue")
        learner.config(strictness=0.37)
        seen = learner.snapshot(wide).astype(int)
    run("evaluate", tmp_path / "store", tmp_path / "data", "--report", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    shown = np.asarray(Image.open(io.BytesIO(base64.b64decode(re.search(r'base64,([^"]+)', page)[1]))))
    assert np.abs(shown - seen).mean() < 4 and (shown[112, 3].min() > 240) == sees_the_edge
    assert "strictness<b>0.37</b>" in page and "accepted and right<b>0.0%</b>" in page and page.count("<polyline") == 2


def test_embed_saves_each_pictures_id(tmp_path, tiny_backbone, photos):
    Learner.create(tmp_path / "store", tiny_backbone, hidden=8).close()
    run("embed", tmp_path / "store", photos, "-o", tmp_path / "x.npz")
    with np.load(tmp_path / "x.npz") as saved:
        ids = [row.tobytes() for row in saved["id"]]
    assert ids == [hashlib.sha256(file.read_bytes()).digest()[:16] for file in sorted(photos.glob("*/*"))]


@pytest.mark.slow
def test_the_report_in_a_browser(tmp_path, tiny_backbone, photos):
    need(browser := shutil.which("chromium") or shutil.which("chromium-browser"), "needs Chromium")
    with Learner.create(tmp_path / "store", tiny_backbone, hidden=8) as learner:
        learner.learn(photos)
        learner.rename("red", NASTY)
        data = [(path, "blue") for path in (*photos.glob("blue/*"), *photos.glob("red/[01].jpg"))]
        write_report(tmp_path / "report.html", NASTY, [], sections(learner.evaluate(data), learner.summary()))
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert not re.search(r'(src|href)="(?!data:)', page)
    # The page forbids scripts, so the one that reports what the browser drew goes into a copy.
    probe = """<script>onload = () => document.body.append("SEEN " + JSON.stringify([
        [...document.images].map(image => image.naturalWidth), document.scripts.length,
        [...document.querySelectorAll(".matrix td")].map(cell => cell.innerText)]))</script>"""
    (tmp_path / "copy.html").write_text(page.replace("Content-Security-Policy", "x") + probe, encoding="utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "copy.html").as_uri()]
    drawn = subprocess.run(command, capture_output=True, text=True, timeout=180).stdout
    assert 'SEEN [[224,224],1,["6","2"]]' in drawn and "&lt;script&gt;" in drawn
