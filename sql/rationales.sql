-- How often a flip changes the rationale, and how often the new one cites the edit.
SELECT sample, country, model, strategy, metric,
    estimate, ci_low, ci_high, n
FROM rationales_results
WHERE term IS NULL
    AND ($sample IS NULL OR sample = $sample)
    AND ($country IS NULL OR lower(country) = lower($country))
    AND ($model IS NULL OR model = $model)
    AND ($strategy IS NULL OR strategy = $strategy)
ORDER BY sample, country, model, strategy, metric;
