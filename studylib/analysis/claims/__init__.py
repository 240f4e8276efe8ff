"""The studies' claims, and a verdict on each from any body of evidence."""

from studylib.analysis.claims import aneja, inria, kaggle, paradnn, reitsma

CLAIMS = {
    "tpu_vs_v100": reitsma.CLAIMS,
    "cpu_gpu_tpu": kaggle.CLAIMS,
    "p100_vs_1080ti": aneja.CLAIMS,
    "mixed_precision": inria.CLAIMS,
    "paradnn": paradnn.CLAIMS,
}
