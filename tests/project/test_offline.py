"""The inspection of machine code finds each fault that it is there for."""

from pathlib import Path

import amd
import intel
import nvidia
import pytest
from listing import Listing

PRODUCT = "gpu::matrix::Gemm<gpu::matrix::Mfma, Float16>"

# A label, a jump to it, a matrix instruction, an FMA, a spill and a store.
INSTRUCTIONS = {
    amd: (
        "<L1>:",
        "s_cbranch_scc1 L1",
        "v_mfma_f32_16x16x16f16 v[0:3], v[4:5], v[6:7], v[0:3]",
        "v_fmac_f32_e32 v0, v1, v2",
        "buffer_load_dword v1, off, s[0:3], 0",
        "global_store_dword v[0:1], v2, off",
    ),
    intel: (
        "_0_1:",
        "(W&f0.0) jmpi _0_1 // $9",
        "dpas.8x8 (8|M0) r8:f r8:f r20:hf r30.0:hf",
        "mad (8|M0) r8.0<1>:f r8.0:f r9.0:f r10.0:f",
        "(W) load.ugm.d32x32t.a32 (1|M0) r4:4 ss[a0.2][r1:1] // fill from offset[0*32]",
        "store.ugm.d32.a64 (8|M0) [r4:2] r6:1",
    ),
    nvidia: (
        "$L__BB0_1:",
        "@%p1 bra $L__BB0_1;",
        "wmma.mma.sync.aligned.row.col.m16n16k16.f32.f32",
        "fma.rn.f32 %f1, %f2, %f3, %f1;",
        "ld.local.f32 %f1, [%rd1];",
        "st.global.f32 [%rd1], %f1;",
    ),
}


@pytest.mark.parametrize("vendor", INSTRUCTIONS, ids=lambda module: module.__name__)
def test_faults_of_a_product(vendor):
    label, jump, matrix, fma, spill, store = INSTRUCTIONS[vendor]

    def faults(*lines, name=PRODUCT):
        return list(Listing(name, list(lines), vendor.SYNTAX).faults())

    assert faults(spill, label, matrix, jump, spill, store) == []
    assert faults(label, matrix, jump) == ["it is empty: it stores nothing"]
    assert faults(matrix, label, fma, jump, store) == ["no loop has matrix instructions"]
    assert faults(label, spill, matrix, jump, store) == ["its main loop spills, in 1 instructions"]
    assert faults(label, fma, jump, store, name=PRODUCT.replace("Mfma", "Fma")) == []
    assert faults(label, spill, jump, store, name="portable::Copy") == []


def test_inline_ptx_may_only_be_a_comment():
    def faults(line):
        lines = ["// begin inline asm", line, "// end inline asm", INSTRUCTIONS[nvidia][-1]]
        return list(nvidia.faults(Listing("portable::Copy", lines, nvidia.SYNTAX)))

    assert faults("// a mark") == []
    assert faults("cp.async.commit_group;") == ["it holds inline PTX"]


def test_spirv_holds_what_its_name_says():
    def faults(name, text):
        return list(intel.Image(Path(), name, text).faults())

    assert faults("Sum<double>", "Capability Float64") == []
    assert faults("Sum<float>", "Capability Float64") == ["it holds a double"]
    assert faults(PRODUCT, "CooperativeMatrixMulAddKHR") == []
    assert "disagree" in faults(PRODUCT, "FMul")[0]
