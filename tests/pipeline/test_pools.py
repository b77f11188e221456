import gzip

import bisulfy


def test_a_pacbio_pool_is_split_among_all_its_samples(public_data, tmp_path):
    folder = public_data / "reads/mssm_pacbio_barcoded"
    with gzip.open(folder / "barcode_new.csv.gz", "rt") as file:
        barcodes = [line.strip().split(",")[1] for line in file]
    rows = zip(barcodes[::2], barcodes[1::2], strict=True)
    sheet = tmp_path / "sheet.csv"
    sheet.write_text(
        "sample,reads,barcode,barcode2\n"
        + "".join(f"s{n},{folder}/new_sample.txt.gz,{f},{r}\n" for n, (f, r) in enumerate(rows))
    )
    samples = bisulfy.call(folder / "new_refer.txt.gz", samples=sheet).samples
    # 9,556 reads start with the last 12 bases of a barcode, exactly.
    assert samples["reads"].sum() > 9556
    assert samples["used"].sum() > 0.8 * samples["reads"].sum()
    assert (samples["used"] > 0).sum() == 31


def test_an_sff_pool_is_split_by_the_barcodes_that_its_clips_cover(public_data, tmp_path):
    reads = public_data / "formats/sff/pico_galaxy/MID4_GLZRM4E04_rnd30.sff.gz"
    sheet = tmp_path / "sheet.csv"
    sheet.write_text(f"sample,reads,barcode\nMID1,{reads},ACGAGTGCGT\nMID4,{reads},AGCACTGTAG\n")
    reference = public_data / "reads/methylscaper_454_mapit/reference.fa.gz"
    assert bisulfy.call(reference, samples=sheet).samples["reads"].tolist() == [0, 30]
