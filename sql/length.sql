-- Error rates by the length of the note, against the overall rate.
SELECT sample, country, model, strategy, term AS characters, metric,
    estimate, ci_low, ci_high, p_value, p_adjusted, n
FROM length
WHERE ($sample IS NULL OR sample = $sample)
    AND ($country IS NULL OR lower(country) = lower($country))
    AND ($model IS NULL OR model = $model)
    AND ($strategy IS NULL OR strategy = $strategy)
ORDER BY sample, country, model, strategy, x;
