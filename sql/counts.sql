-- Events of each type in a classified batch, corrected for the model's errors.
-- The batch's name is in sample. A null actor_group is all events.
SELECT sample, country, model, strategy, versus AS actor_group, term AS label,
    estimate, ci_low, ci_high, n AS checked, reason
FROM counts
WHERE metric = 'count'
    AND ($sample IS NULL OR sample = $sample)
    AND ($country IS NULL OR lower(country) = lower($country))
    AND ($model IS NULL OR model = $model)
    AND ($strategy IS NULL OR strategy = $strategy)
ORDER BY sample, country, model, strategy, actor_group NULLS FIRST, label;
