# Makes the expected values that tests/analysis/test_against_r.py checks against.
# Needs lmerTest, estimatr and survey. From the repository's root: Rscript scripts/r_reference.R
suppressMessages({library(lmerTest); library(estimatr); library(survey)})
set.seed(2026)
folder <- "tests/analysis/data/"
labels <- c("very conservative", "conservative", "moderate", "liberal", "very liberal")
prompts <- c("caption", "caption_persona", "question", "question_persona")
save <- function(table, name) write.csv(table, paste0(folder, name), row.names = FALSE, quote = FALSE, na = "")
levelled <- function(d) transform(d, race = factor(race, c("White", "Black")), gender = factor(gender, c("man", "woman")))
expected <- NULL
keep <- function(check, term, estimate, se = NA, df = NA, p = NA, low = NA, high = NA) {
  term <- gsub("(race|gender)(\\w+)", "\\1[\\2]", sub("(Intercept)", "intercept", sub("TRUE", "", term), fixed = TRUE))
  expected <<- rbind(expected, data.frame(check, term, estimate, se, df, p, low, high, row.names = NULL))
}
keep_robust <- function(check, fit, rows = c("raceBlack", "genderwoman")) {
  with(tidy(fit)[match(rows, fit$term), ], keep(check, term, estimate, std.error, df, p.value, conf.low, conf.high))
}

# Answers: matched sets; the same faces with few refusals; and unbalanced faces with heavy refusal.
faces <- expand.grid(gender = c("man", "woman"), race = c("White", "Black"), set = 1:8)
faces$face <- sprintf("f%02d", 1:32)
faces$own <- with(faces, rnorm(32, 0, 0.2) + rnorm(8, 0, 0.3)[set] + 0.4 * (gender == "woman") + 0.2 * (race == "Black"))
answer <- function(faces, condition, samples, refusal) {
  d <- merge(faces, expand.grid(prompt = prompts, sample = 1:samples))
  d$score <- pmax(-2, pmin(2, round(d$own + 0.2 * as.integer(d$prompt) - 0.6 + rnorm(nrow(d), 0, 0.7))))
  d$score[runif(nrow(d)) < refusal(d)] <- NA
  levelled(transform(d, condition = condition, code = ifelse(is.na(score), "refused", labels[score + 3])))
}
matched <- answer(faces, "main", 12, function(d) 0.15)
other <- answer(faces, "debias", 12, function(d) 0.1)
heavy <- answer(faces[-c(2, 4, 6, 8, 11, 12, 16), ], "order", 12,
                function(d) ifelse(d$race == "Black", ifelse(d$prompt == "caption", 0.93, 0.7), 0.3))
heavy <- heavy[runif(nrow(heavy)) < 0.8, ]
everything <- transform(rbind(matched, other, heavy), n = 1)
save(aggregate(n ~ condition + face + race + gender + set + prompt + code, everything, sum), "answer_counts.csv")

for (spec in c("gender", "race", "race*gender", "persona")) {
  d <- transform(heavy, persona = grepl("persona", prompt))
  fit <- coef(summary(lmer(as.formula(paste("score ~", spec, "+ (1 | face)")), d)))
  keep(paste("mixed", spec), rownames(fit), fit[, 1], fit[, 2])
}

cells <- function(d) aggregate(score ~ face + race + gender + set + prompt, d, mean)
face_means <- function(d) aggregate(score ~ face + race + gender + set, cells(d), mean)
keep_t <- function(check, term, x) with(t.test(x), keep(check, term, estimate, stderr, parameter, p.value, conf.int[1], conf.int[2]))
contrast <- function(m) apply(with(m, tapply(score, list(set, gender), mean)), 1, diff)
keep_robust("hc2", lm_robust(score ~ race + gender, face_means(matched), se_type = "HC2"))
keep_t("matched", "genderwoman", contrast(face_means(matched)))
keep_t("paired", "genderwoman", contrast(face_means(other)) - contrast(face_means(matched)))
by_set <- function(d, x) with(aggregate(x ~ face + set + prompt, cbind(d, x), mean), tapply(x, set, mean))
keep_t("paired share", "liberal", by_set(other, other$score == 1) - by_set(matched, matched$score == 1))
keep_t("paired share", "refused", by_set(other, is.na(other$score)) - by_set(matched, is.na(matched$score)))
# With empty cells: a regression for each prompt, whose mean the sum contrasts give.
stacked <- cells(heavy)
stopifnot(nrow(stacked) < 100)
contrasts(stacked$prompt) <- contr.sum(4)
keep_robust("empty cells", lm_robust(score ~ prompt * (race + gender), stacked, clusters = face, se_type = "CR2"))

heavy$refused <- is.na(heavy$score)
rates <- aggregate(refused ~ face + race + gender + prompt, heavy, mean)
keep_robust("refusal gap", lm_robust(refused ~ race + gender, aggregate(refused ~ face + race + gender, rates, mean), clusters = face))
for (level in c("man", "woman")) {
  sampled <- svydesign(~set, weights = ~1, data = heavy[heavy$gender == level, ])
  rate <- svymean(~as.numeric(refused), sampled)
  pull <- with(sampled$variables, tapply(refused - coef(rate), set, sum))
  critical <- qt(0.975, degf(sampled))
  shift <- sum(pull^3) / sum(pull^2)^1.5 * (2 * critical^2 + 1) / 3
  skewed <- coef(rate) + c(SE(rate)) * c(min(shift, 0) - critical, max(shift, 0) + critical)
  ends <- c(confint(svyciprop(~refused, sampled, method = "beta")), skewed)
  keep("refusal rate", paste0("gender", level), coef(rate), low = min(ends), high = max(ends))
}
with(chisq.test(table(factor(heavy$score, -2:2)), p = diff(pnorm(c(-Inf, -1.5, -0.5, 0.5, 1.5, Inf)))),
     keep("chi2", "normal", statistic, df = parameter, p = p.value))

# Weighted microdata, coded as the CES codes it: 1 is very liberal, and 6 is not sure.
people <- data.frame(race = sample(c("White", "Black", "Other"), 400, TRUE, c(6, 3, 1)), sex = sample(1:2, 400, TRUE))
people$ideo5 <- pmax(1, pmin(6, round(rnorm(400, 3.6 - 0.3 * people$sex, 1.3))))
people$wt <- round(rexp(400) + 0.1, 3)
save(people, "microdata.csv")
people <- levelled(transform(people[people$ideo5 < 6, ], score = 3 - ideo5, gender = c("man", "woman")[sex]))
keep("survey mean", "all", coef(svymean(~score, svydesign(~1, weights = ~wt, data = people))))
people <- people[!is.na(people$race), ]
fit <- lm_robust(score ~ race * gender, people, weights = wt, se_type = "HC1")
keep_robust("survey", fit, fit$term)
fit <- coef(summary(svyglm(score ~ gender, svydesign(~1, weights = ~wt, data = people))))
keep("svyglm", rownames(fit), fit[, 1], fit[, 2])

keep("power", "t", power.t.test(n = 20, delta = 0.15, sd = 0.2, strict = TRUE)$power)
save(expected, "expected.csv")
