"""Molecules, through RDKit: nodes are neutral heavy atoms, edges single, double or triple bonds."""

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from distill.errors import InputError
from distill.extras import require
from distill.methods.gcpn.envs.building import Graph, GraphBuilding, Unusable, find_property

require("rdkit", "graphs", "building molecules")
from rdkit import Chem, RDConfig, rdBase  # noqa: E402
from rdkit.Chem import QED, Crippen, Descriptors  # noqa: E402
from rdkit.Chem.MolStandardize import rdMolStandardize  # noqa: E402

_USUAL_VALENCES = {"C": 4, "N": 3, "O": 2, "S": 6, "P": 5, "F": 1, "Cl": 1, "Br": 1, "I": 1}
VALENCES = _USUAL_VALENCES | {"B": 3, "Si": 4}
NCI = Path(RDConfig.RDDataDir) / "NCI" / "first_5K.smi"
_BONDS = (Chem.BondType.SINGLE, Chem.BondType.DOUBLE, Chem.BondType.TRIPLE)
# The mean and σ over ZINC250k by which published figures standardise each term.
_ZINC = ((2.4570953, 1.4343244), (-3.0525811, 0.8335207), (-0.0485697, 0.2860212))


def logp_terms(molecule: Any) -> tuple[float, float, float]:
    """logP, and two penalties: how hard it is to make, and its largest ring's atoms beyond six."""
    ring = max((len(atoms) for atoms in molecule.GetRingInfo().AtomRings()), default=0)
    return Crippen.MolLogP(molecule), -_accessibility().calculateScore(molecule), -max(ring - 6, 0)


def penalised_logp(molecule: Any) -> float:
    terms = zip(logp_terms(molecule), _ZINC, strict=True)
    return sum((term - mean) / sigma for term, (mean, sigma) in terms)


PROPERTIES = {
    "qed": QED.qed,
    "penalised_logp": penalised_logp,
    "weight": Descriptors.MolWt,
    "logp": Crippen.MolLogP,
}


class Molecules(GraphBuilding):
    noun, notation = "molecules", "smiles"

    def __init__(
        self,
        property: Any = "qed",
        weight: float = 5.0,
        max_nodes: int = 38,
        atoms: Sequence[str] = tuple(_USUAL_VALENCES),
        max_steps: int | None = None,
    ) -> None:
        """The first of `atoms` is the one that each molecule starts from."""
        self.atoms = atoms.replace(",", " ").split() if isinstance(atoms, str) else atoms
        is_list = isinstance(self.atoms, list | tuple) and 0 < len(self.atoms) <= len(VALENCES)
        if not (is_list and all(isinstance(a, str) and a in VALENCES for a in self.atoms)):
            raise InputError(
                f"env_kwargs.atoms must be some of {', '.join(VALENCES)}, not {atoms!r}."
            )
        if isinstance(property, str) and ":" not in property:
            property = property.replace("penalized", "penalised")
        goal = find_property(property, PROPERTIES, {"weight": 100.0, "logp": 2.0})
        valences = [VALENCES[atom] for atom in self.atoms]
        super().__init__(max_nodes, valences, len(_BONDS), goal, weight, max_steps)

    def parse(self, text: str) -> Graph:
        """Read SMILES. Charges are neutralised where possible, and stereochemistry is dropped."""
        with rdBase.BlockLogs():
            molecule = Chem.MolFromSmiles(text)
            if molecule is None:
                raise Unusable("unreadable")
            if Chem.GetFormalCharge(molecule) or "+" in text:
                molecule = rdMolStandardize.Uncharger().uncharge(molecule)
            Chem.Kekulize(molecule, clearAromaticFlags=True)
        atoms = list(molecule.GetAtoms())
        if any(atom.GetSymbol() not in self.atoms for atom in atoms):
            raise Unusable("with other elements")
        if any(atom.GetFormalCharge() or atom.GetNumRadicalElectrons() for atom in atoms):
            raise Unusable("charged or radical")
        if any(bond.GetBondType() not in _BONDS for bond in molecule.GetBonds()):
            raise Unusable("with other bonds")
        nodes = np.array([1 + self.atoms.index(atom.GetSymbol()) for atom in atoms], np.int8)
        return Graph(nodes, Chem.GetAdjacencyMatrix(molecule, useBO=True).astype(np.int8))

    def native(self, graph: Graph) -> Any:
        molecule = Chem.RWMol()
        for kind in graph.nodes.tolist():
            molecule.AddAtom(Chem.Atom(self.atoms[kind - 1]))
        for one, other in np.argwhere(np.triu(graph.edges)).tolist():
            molecule.AddBond(one, other, _BONDS[graph.edges[one, other] - 1])
        # RDKit's clean-up would turn some neutral groups into charged ones.
        Chem.SanitizeMol(molecule, Chem.SANITIZE_ALL ^ Chem.SANITIZE_CLEANUP)
        return molecule.GetMol()

    def text(self, native: Any) -> str:
        """SMILES, with double bonds spelt out where RDKit cannot read its own aromatic form."""
        with rdBase.BlockLogs():
            smiles = Chem.MolToSmiles(native)
            if Chem.MolFromSmiles(smiles) is not None:
                return str(smiles)
            return str(Chem.MolToSmiles(native, kekuleSmiles=True))

    def draw(self, natives: Sequence[Any], captions: Sequence[str], file: Any) -> None:
        try:
            drawing = import_module("rdkit.Chem.Draw")
        except ImportError as error:
            raise InputError(
                f"RDKit cannot draw here ({error}). Install the library that it names."
            ) from None
        drawing.MolsToGridImage(natives, 4, (300, 240), list(captions)).save(file, "PNG")


@cache
def _accessibility() -> Any:
    return import_module("rdkit.Contrib.SA_Score.sascorer")
