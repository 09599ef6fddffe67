-- Brier score and calibration error, raw and after calibration.
-- brier_gain above 0 means that the confidence beats a constant forecast.
SELECT sample, country, model, strategy, term, metric,
    estimate, ci_low, ci_high, n, reason
FROM calibration
WHERE metric IN ('brier', 'brier_gain', 'ece', 'temperature')
    AND ($sample IS NULL OR sample = $sample)
    AND ($country IS NULL OR lower(country) = lower($country))
    AND ($model IS NULL OR model = $model)
    AND ($strategy IS NULL OR strategy = $strategy)
ORDER BY sample, country, model, strategy, metric, term;
