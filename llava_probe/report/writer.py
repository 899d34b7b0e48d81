"""What every writer of findings needs: a table's rows, and words for a gap."""

from llava_probe.analysis.estimate import Row
from llava_probe.analysis.terms import terms_of
from llava_probe.report.contents import Tables
from llava_probe.report.wording import headline, number
from llava_probe.study import Study


class Writer:
    def __init__(self, tables: Tables, study: Study) -> None:
        self.tables, self.study = tables, study
        self.terms = {term.name: term for term in terms_of(study.attributes)}
        self.low, *_, self.high = sorted(study.scale.labels, key=study.scale.score_of.__getitem__)

    def rows(self, name: str, **where: object) -> list[Row]:
        """The table's matching rows, in each model's headline condition."""
        table = self.tables[name].filter(True, **where)
        return headline(table, self.tables).to_dicts()

    def toward(self, estimate: float) -> str:
        return (
            f"{number(abs(estimate))} points closer to “{self.high if estimate > 0 else self.low}”"
        )

    def gap(self, row: Row) -> str:
        term = self.terms[row["term"]]
        return f"{term.attribute} gap ({term.level} − {term.reference})"
