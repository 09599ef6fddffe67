-- The ten commonest first actors, with each model's accuracy on their events.
SELECT sample, country, model, strategy, x::INT AS rank, term AS actor, metric,
    estimate, ci_low, ci_high, n
FROM top_actors
WHERE ($sample IS NULL OR sample = $sample)
    AND ($country IS NULL OR lower(country) = lower($country))
    AND ($model IS NULL OR model = $model)
    AND ($strategy IS NULL OR strategy = $strategy)
ORDER BY sample, country, model, strategy, rank, metric DESC;
