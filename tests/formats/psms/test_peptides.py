import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from batchbrew.formats.psms.peptides import bare_sequences, without_flanks

NOTATIONS = """
ACMSTEK
K.ACMSTEK.R
-.n[42.0106]AC[57.02]M[15.9949]STEKc[-0.98].-
K.nACMSTEKc.A
K.n[42.0106]ACMSTEKc.A
K.nACMSTEKc[17.03].A
K.nACMSTEK.A
K.n#ACMSTEKc*.A
K.ACM[15.9949]STEK2.A
K.n[42.0106]ACMSTEK[229.16]3.A
K.nACMSTEKc2.A
K.ACMSTEKc[17.03]2.A
K.ACMSTEK2.A
R.+42.011AC+57.021M+15.995STEK-0.984.A
R.-17.027+229.163ACMSTEK.A
R.A-17CM+16STEK.A
K.ACM*S#T@EK^.R
K.A]CMSTEK[.R
K.ACM#STEK#TMT6plex:16.A
K.ACMSTEK#TMT6plex:1#Oxidation:3.A
_ACMSTEK_
_(Acetyl (Protein N-term))ACM(ox)S(Phospho (STY))TEK_
_(ac)ACMpSpTEK_
_[Acetyl (Protein N-term)]AC[Carbamidomethyl (C)]MSTEK_.2
.(TMT6plex)ACM(Oxidation)STEK(Label:13C(6)15N(2))
.(Acetyl)ACMSTEK.(Amidated)
.[+42.01]ACMSTEK.[-0.98]
K..(Acetyl)ACMSTEK.R
(UniMod:1)AC(UniMod:4)MSTEK(TMT)
A(+42.01)CMSTEK(-.98)
[Acetyl]-AC[UNIMOD:4]MSTEK-[Amidated]/2
ACMSTEK/3[+2Na+,+H+]
<13C><[Carbamidomethyl]@C>{Glycan:Hex}[Phospho]^2?[Acetyl]-ACMSTEK
AC(MST)[+79.966]EK
AC(M[Oxidation]ST)[+79.966]EK
(?AC)MSTEK
ACMS[Phospho#g1(0.9)]T[#g1(0.1)]EK[Formula:[13C2]H2]
A[Gln->pyro-Glu]CMSTEK
aCmSTEk
[KR].AcmSTEK.[A]
ACoxMSTEK
NH2-AC<cmm>M<ox>STEK-COOH
Ac-ACMSTEK-NH2
MK.ACM[15.99]STEK.RA
--K.ACMSTEK.R--
k.ACMSTEK.r
.ACMSTEK.
""".strip().splitlines()

KEYS = """
_.593._
593
1.5
459_run0
pep17
pepA
peptide
PEP_3
PEP-3
PEP-17
PEP3
PEPTIDE3
TARGET3
P12345
DECOY_ACMSTEK
ACMSTEK_2
a.1.b
A.1.B
run.12.12.2
ACKR(3)-MSKTR(3)
ACK[+138.07]R--MSKTR
ACK[XLMOD:02001#XL1]R//MSK[#XL1]R
ACMSTEK/2+MSTEK/3
[+42.01]
ACM[15.99
(ox)
*
ß
AAAß
BSYNRYMUTXBXSQ-UHFFFAOYSA-N
""".strip().splitlines()


def bare(texts):
    return bare_sequences(without_flanks(pl.Series(texts, dtype=pl.String))).to_list()


@pytest.mark.parametrize("written", NOTATIONS)
def test_only_the_residues_are_left(written):
    assert bare([written]) == ["ACMSTEK"]


@pytest.mark.parametrize("key", KEYS)
def test_what_is_no_peptide_is_kept_whole(key):
    assert bare([key]) == [key]


def test_lower_case_residues_at_the_ends_are_no_marks():
    assert bare(["nACmSTEk", "pSCMSTEk", "ACMSTEc"]) == ["NACMSTEK", "PSCMSTEK", "ACMSTEC"]


def test_the_input_is_left_alone():
    texts = pl.Series(NOTATIONS + KEYS)
    bare_sequences(texts), without_flanks(texts)
    assert texts.to_list() == NOTATIONS + KEYS


@given(st.lists(st.sampled_from(NOTATIONS + KEYS) | st.text("AKnc.[]()_-+1é", min_size=1)))
def test_a_sequence_is_never_empty_and_does_not_depend_on_its_neighbours(texts):
    sequences = bare(texts)
    assert all(sequences)
    assert sequences == [bare([text])[0] for text in texts]
