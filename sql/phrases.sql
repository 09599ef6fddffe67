-- The phrases that flip labels beyond neutral edits, for each model and for all pooled.
-- n counts events. With under five, there is no p-value.
SELECT sample, country, model, strategy, by_value, term AS phrase,
    estimate, ci_low, ci_high, p_value, p_adjusted, n
FROM phrases
WHERE metric = 'excess_flip_rate'
    AND ($sample IS NULL OR sample = $sample)
    AND ($country IS NULL OR lower(country) = lower($country))
    AND ($model IS NULL OR model = $model)
    AND ($strategy IS NULL OR strategy = $strategy)
ORDER BY sample, country, model, strategy, by_value, p_value, phrase;
