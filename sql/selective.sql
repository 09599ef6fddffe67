-- The confidence threshold that meets a target accuracy, and the share left for review.
-- Set the target with --param target_accuracy=0.9.
SELECT sample, country, model, strategy, x AS target_accuracy, metric, versus AS actor_group,
    estimate, ci_low, ci_high, reason
FROM selective
WHERE term = 'target'
    AND ($sample IS NULL OR sample = $sample)
    AND ($country IS NULL OR lower(country) = lower($country))
    AND ($model IS NULL OR model = $model)
    AND ($strategy IS NULL OR strategy = $strategy)
ORDER BY sample, country, model, strategy, metric DESC, actor_group NULLS FIRST;
