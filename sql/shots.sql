-- How few-shot examples move each model's accuracy and delta_lb from zero-shot.
SELECT sample, country, model, strategy, metric,
    estimate, ci_low, ci_high, p_value, p_adjusted, n
FROM comparison
WHERE term = 'strategy' AND versus = 'zero-shot' AND metric IN ('accuracy', 'delta_lb')
    AND ($sample IS NULL OR sample = $sample)
    AND ($country IS NULL OR lower(country) = lower($country))
    AND ($model IS NULL OR model = $model)
    AND ($strategy IS NULL OR strategy = $strategy)
ORDER BY sample, country, model, strategy, metric;
