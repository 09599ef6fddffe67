-- How often each gold label got each answer.
SELECT sample, country, model, strategy, term AS gold, versus AS predicted,
    estimate::BIGINT AS events, estimate / n AS share
FROM classification
WHERE metric = 'confusion'
    AND ($sample IS NULL OR sample = $sample)
    AND ($country IS NULL OR lower(country) = lower($country))
    AND ($model IS NULL OR model = $model)
    AND ($strategy IS NULL OR strategy = $strategy)
ORDER BY sample, country, model, strategy, gold, predicted;
