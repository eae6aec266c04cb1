"""The installer. It runs straight from pelm's wheel, since a stock system may have neither pip nor venv.

So all but `rehearsal` import only the standard library, `pelm.errors`, `pelm.disk` and `pelm.redaction`.
"""
